// The caller puts an address of code in a register, and a callee adds a plain distance to it.
// build: gcc
// leave: address-arithmetic leaf
	.text
	.globl main
main:	lea main(%rip), %rdi
	call leaf
	call load
	sub $7, %eax
	ret
leaf:	ret
load:	mov seven - main(%rdi), %eax
	imul $1, %eax
	ret
	.type seven, @object
seven:	.long 7
	.type leaf, @function
	.section .note.GNU-stack, "", @progbits
