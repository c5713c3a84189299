// `__mcount_loc` names the very instruction that a tracer overwrites, in slots that need not be aligned. Here one is a call
// across a boundary, and one a NOP where padding would stand.
// build: gcc
// build: gcc -no-pie
// flags: --passes unpad,align-branches
	.text
	.p2align 5
	.type tracer, @function
tracer:	.fill 29, 1, 0xfc
	ret
	.size tracer, . - tracer

	.type traced, @function
traced:	call tracer
	ret
	.size traced, . - traced

	.type idle, @function
idle:	nop
	ret
	.size idle, . - idle

	.globl main
	.type main, @function
main:	mov .Lsites(%rip), %rax
	movzbl (%rax), %eax
	mov .Lsites + 8(%rip), %rcx
	mov (%rcx), %ah
	cmp $0x90e8, %eax
	setne %al
	ret
	.size main, . - main

	.data
	.byte 0
	.section __mcount_loc, "aw", @progbits
.Lsites: .quad traced, idle
	.section .note.GNU-stack, "", @progbits
