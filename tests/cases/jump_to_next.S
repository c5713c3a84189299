// A jump to the next instruction is a way to a return that has no fill behind it. In a linked file it may have to move.
// build: gcc
// build: gcc -DFAR
// pad: bare plain conditional
// check: padfn audit patched.exe --only bare --only plain --only conditional
#define FUNCTION(name) .type name, @function; name: .cfi_startproc
#define END(name) .cfi_endproc; .size name, . - name
	.text
	.p2align 4
#ifdef FAR
FUNCTION(ahead)
	.fill 300, 1, 0xfc
	ret
END(ahead)
#define JUMP(name) {disp32} name
#else
#define JUMP(name) name
#endif
FUNCTION(bare)
	JUMP(jmp) 1f
1:	ret
END(bare)
FUNCTION(plain)
	mov $1, %eax
	jmp 1f
1:	ret
END(plain)
FUNCTION(conditional)
	add $1000, %eax
	js 1f
1:	ret
END(conditional)
	.globl main
FUNCTION(main)
	call bare
	call plain
	call conditional
	sub $2001, %eax
	sub $1000, %eax
	call conditional
	add $1000, %eax
#ifdef FAR
	.fill 300, 1, 0xfc
#endif
	ret
END(main)
	.p2align 7
FUNCTION(behind)
	jmp main
END(behind)
	.section .note.GNU-stack, "", @progbits
