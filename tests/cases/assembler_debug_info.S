// The assembler's own debug information gives lengths as ULEB128s, and this function's grows past one byte.
// build: gcc -g -Wa,--gdwarf-5
// build: gcc -g -Wa,--gdwarf-4
// build: gcc -g -Wa,--gdwarf-2
// build: clang-22 -g
// pad: edge
// check: test "$(addr2line -fe padded.exe $(nm padded.exe | awk '/ main$/ { print $1 }') | sed -n 1p)" = main
	.text
	.globl edge
	.type edge, @function
edge:	test %edi, %edi
	jnz 1f
	ret
1:	.rept 60
	inc %eax
	.endr
	ret
	.size edge, . - edge

	.globl main
	.type main, @function
main:	mov $-60, %eax
	mov $1, %edi
	jmp edge
	.size main, . - main
	.section .note.GNU-stack, "", @progbits
