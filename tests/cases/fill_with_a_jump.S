// GNU as starts long fill with a jump over the rest. Here such fill shrinks, and the next function starts with NOPs.
// build: gcc
// pad: first second
	.text
	.type first, @function
first:	ret
	.size first, . - first
	.p2align 7
	.type second, @function
second:	ret
	.size second, . - second

	.globl main
	.type main, @function
main:	call first
	call second
	lea second(%rip), %rax
	and $127, %eax
	ret
	.size main, . - main
	.section .note.GNU-stack, "", @progbits
