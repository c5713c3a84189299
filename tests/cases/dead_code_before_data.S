// A block that only arithmetic reaches runs up to typed data. The type does not make data of the call in that block.
// build: gcc
// pad: after
	.text
	.type leaf, @function
leaf:	mov $7, %eax
	ret
	.size leaf, . - leaf
	.type other, @function
other:	ret
	.size other, . - other

	.globl main
	.type main, @function
main:	lea 1f(%rip), %rax
	mov distance(%rip), %ecx
	add %rcx, %rax
	jmp *%rax
1:	ud2
2:	call leaf
	sub $7, %eax
	jmp after
	.size main, . - main
	.type distance, @object
distance: .long 2b - 1b
	.size distance, . - distance

	.section .text.after, "ax", @progbits
	.type after, @function
after:	ret
	.size after, . - after
	.section .note.GNU-stack, "", @progbits
