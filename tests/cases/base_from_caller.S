// Hand-written PIC, as in x264: the caller holds the section's start in a register, and the callee reaches data from it.
// The addend holds the distance from that start to the field, across `leaf`.
// build: gcc
// leave: address-arithmetic leaf
	.text
	.globl main
	.type main, @function
main:	lea main(%rip), %rdi
	call leaf
	call load
	sub $7, %eax
	ret
	.size main, . - main

	.type leaf, @function
leaf:	ret
	.size leaf, . - leaf

	.type load, @function
load:	mov seven - main(%rdi), %eax
	imul $1, %eax
	ret
	.size load, . - load

	.data
seven:	.long 7, 0, 0, 0, 0
	.section .note.GNU-stack, "", @progbits
