// A table of plain distances from one function to others, which differ in size.
// build: gcc
// leave: address-arithmetic second
	.text
	.type first, @function
first:	imul %eax, %eax
	ret
	.size first, . - first
	.type second, @function
second:	mov $2, %eax
	ret
	.size second, . - second
	.type third, @function
third:	imul $0, %eax
	ret
	.size third, . - third

	.globl main
	.type main, @function
main:	lea first(%rip), %rax
	lea distances(%rip), %rdx
	movslq (%rdx, %rdi, 4), %rdx
	add %rdx, %rax
	jmp *%rax
	.size main, . - main

	.section .rodata
distances:
	.long second - first, third - first
	.section .note.GNU-stack, "", @progbits
