// Prefixes that read as instructions. One is a function of its own, which is less aligned than the entry behind it. The other
// is data behind a function with no size, and might be that one's dead code.
// build: gcc
// flags: --passes align-functions
// leave: fixed-sequence hash tagged
	.text
	.p2align 6
	.globl main
	.type main, @function
main:	mov entries(%rip), %rax
	mov -4(%rax), %eax
	mov entries + 8(%rip), %rcx
	cmp -4(%rcx), %eax
	setne %al
	ret
	.size main, . - main

	.p2align 6
	.type early, @function
early:	.fill 47, 1, 0xfc
	ret
	.size early, . - early

	.globl hash
	.type hash, @function
hash:	.fill 11, 1, 0x90
	mov $0x12345678, %eax
	.size hash, . - hash
	.type hashed, @function
hashed:	ret
	.size hashed, . - hashed

	.p2align 5
	.globl unsized
	.type unsized, @function
unsized:
	ret
	.byte 0x05, 0x78, 0x56, 0x34, 0x12
	.type tagged, @function
tagged:	ret
	.size tagged, . - tagged

	.data
entries: .quad hashed, tagged
	.section .note.GNU-stack, "", @progbits
