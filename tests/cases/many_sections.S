// More sections than a 16-bit index holds, in COMDAT groups.
// GNU ld and objdump take minutes over so many.
// build: clang-22 -fuse-ld=lld
// pad: f0 f33999
	.macro function
	.section .text.f\@, "axG", @progbits, f\@, comdat
	.weak f\@
	.type f\@, @function
f\@:	xor %eax, %eax
	ret
	.size f\@, . - f\@
	.endm
	.rept 34000
	function
	.endr

	.text
	.globl main
	.type main, @function
main:	jmp f33999
	.size main, . - main
	.section .note.GNU-stack, "", @progbits
