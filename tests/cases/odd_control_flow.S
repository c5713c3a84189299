// Falling into the next function, aliases, a jump over a prefix, prefixed branches and returns,
// a pointer to a `ret`, and a branch to the very end of the section.
// build: gcc
// pad: leaf tail
	.text
	.type leaf, @function
leaf:	rep ret
	.size leaf, . - leaf

	.type head, @function
head:	add $1, %edi
	.size head, . - head
	.type tail, @function
tail:	mov %edi, %eax
.Lreturn:
	ret
	.size tail, . - tail
	.set tail_alias, tail

	.type bump, @function
bump:	test %esi, %esi
	.byte 0x3e		// branch hint
	je 1f
	lock
1:	incl (%rdi)
	bnd ret
	.size bump, . - bump

	.globl main
	.type main, @function
main:	push $0
	call leaf
	mov %rsp, %rdi
	xor %esi, %esi
	call bump
	mov $1, %esi
	call bump
	mov (%rsp), %edi
	call head
	call *pointer(%rip)
	pop %rcx
	sub $3, %eax
	js .Lend
	ret
.Lend:
	.size main, . - main

	.data
pointer: .quad .Lreturn
	.section .note.GNU-stack, "", @progbits
