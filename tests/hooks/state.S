// What no compiler can be made to write: a loop that starts at a function's entry, and an entry at which all state is live.
#ifdef __x86_64__
#define REG(name) %r##name
#define WORD 8
#define REGISTERS rax, rbx, rcx, rdx, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
#define KEPT rbx, rbp, rsi, rdi, r12, r13, r14, r15
#define KEPT_REVERSED r15, r14, r13, r12, rdi, rsi, rbp, rbx
#else
#define REG(name) %e##name
#define WORD 4
#define REGISTERS eax, ebx, ecx, edx, esi, edi
#define KEPT ebx, ebp, esi, edi
#define KEPT_REVERSED edi, esi, ebp, ebx
#endif

#if defined __i386__
#define ARGUMENT 4(%esp)
#elif defined _WIN32
#define ARGUMENT %rcx
#else
#define ARGUMENT %rdi
#endif

#if defined _WIN32 && defined __i386__
#define NAME(name) _##name
#else
#define NAME(name) name
#endif
#ifdef _WIN32
#define FUNCTION(name) .p2align 4; .globl NAME(name); .def NAME(name); .scl 2; .type 32; .endef; NAME(name):
#define END(name)
#else
#define FUNCTION(name) .p2align 4; .globl name; .type name, @function; name: .cfi_startproc
#define END(name) .cfi_endproc; .size name, . - name
#endif

// The bytes of one record of the state. counted.c has two.
#define RECORD 1024

// Writes the state into the record at %bp, and changes none of it.
.macro record
    .set offset, 0
    .irp r, REGISTERS
    mov %\r, offset(REG(bp))
    .set offset, offset + WORD
    .endr
#if defined __x86_64__ && !defined _WIN32
    .irp depth, 8, 16, 64, 128
    mov -\depth(%rsp), %rax
    mov %rax, 128 + \depth(%rbp)
    .endr
    lea -128(%rsp), %rsp
    pushf
    pop %rax
    lea 128(%rsp), %rsp
#else
    pushf
    pop REG(ax)
#endif
    mov REG(ax), 120(REG(bp))
    mov (REG(bp)), REG(ax)
    fstl 272(REG(bp))
    fxch
    fstl 280(REG(bp))
    fxch
    .irp n, 0, 1, 2, 3, 4, 5
#ifdef AVX512
    vmovups %zmm\n, 512 + 64 * \n(REG(bp))
#else
    vmovups %ymm\n, 512 + 64 * \n(REG(bp))
#endif
    .endr
#ifdef AVX512
    kmovw %k1, 288(REG(bp))
#endif
.endm

    .text
// Counts %eax down.
FUNCTION(loops_back)
1:  dec %eax
    jnz 1b
    ret
END(loops_back)

FUNCTION(start_loop)
    mov $9000, %eax
    jmp .Lloops_back
END(start_loop)
    .set .Lloops_back, NAME(loops_back)

// void record_twice(char records[2][RECORD]) fills the state, and records it on both sides of an entry.
FUNCTION(record_twice)
    mov ARGUMENT, REG(ax)
    .irp r, KEPT
    push %\r
    .endr
    mov REG(ax), REG(bp)
    .set number, 100
    .irp r, REGISTERS
    mov $number, %\r
    .set number, number + 1
    .endr
#if defined __x86_64__ && !defined _WIN32
    .irp depth, 8, 16, 64, 128
    movq $\depth, -\depth(%rsp)
    .endr
#endif
    fldpi
    fldl2e
    .irp n, 0, 1, 2, 3, 4, 5
    movl $0x3f800001 + \n, (REG(bp))
#ifdef AVX512
    vbroadcastss (REG(bp)), %zmm\n
#else
    vbroadcastss (REG(bp)), %ymm\n
#endif
    .endr
#ifdef AVX512
    kmovw %ecx, %k1
#endif
    cmp REG(cx), REG(ax)
    std
    record
    lea RECORD(REG(bp)), REG(bp)
    jmp .Lrecord_again
END(record_twice)

FUNCTION(record_again)
.Lrecord_again:
    record
    cld
    fcompp
    vzeroupper
    .irp r, KEPT_REVERSED
    pop %\r
    .endr
    ret
END(record_again)

// With no compiler's mark, padfn would take any number here for a length of code.
    .ident "GCC: (GNU)"
#ifndef _WIN32
    .section .note.GNU-stack, "", @progbits
#endif
