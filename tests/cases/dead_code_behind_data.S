// Code that only another section's table reaches stands behind typed data, and calls across a padded function.
// build: gcc
	.text
	.type seven, @function
seven:	mov $7, %eax
	imul $1, %eax
	ret
	.size seven, . - seven
	.type leaf, @function
leaf:	ret
	.size leaf, . - leaf

	.type constant, @object
constant:
	.long 0x06060606
	.size constant, . - constant
1:	call seven
	sub $7, %eax
	ret

	.section .text.startup, "ax", @progbits
	.globl main
	.type main, @function
main:	jmp *pointer(%rip)
	.size main, . - main
	.data
pointer: .quad 1b
	.section .note.GNU-stack, "", @progbits
