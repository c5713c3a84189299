// One function for each way to make room in a linked file. Each takes a number and returns it plus one, or 7 for zero.
// With CRAMPED there is no dead fill at all, so that stubs need an added section.
#if defined(_WIN32)
#define FUNCTION(name) .globl name; .def name; .scl 2; .type 32; .endef; name:
#define END(name)
#define ARG %ecx
#else
#define FUNCTION(name) .globl name; .type name, @function; name: .cfi_startproc
#define END(name) .cfi_endproc; .size name, . - name
#define ARG %edi
#endif
#ifdef CRAMPED
#define FILL
#else
#define FILL .p2align 4
#endif
    // It stands for compiled code, in which no plain number is a length.
    .ident "GCC: (GNU)"
    .text
    .p2align 4
#ifndef CRAMPED
FUNCTION(grows)
    lea 1(ARG), %eax
    ret
END(grows)
    FILL

// Eleven bytes and a return leave four of fill: too few for six NOPs, and enough for a jump.
FUNCTION(leaves_at_return)
    .byte 0x2e, 0x2e, 0x2e, 0x2e
    {disp32} lea 1(ARG), %eax
    ret
END(leaves_at_return)
    FILL

// Its short path ends in a lone return with code right behind it.
FUNCTION(retargets)
    test ARG, ARG
    jz 1f
    imul $1, ARG, %eax
    jmp 2f
1:  ret
2:  inc %eax
    imul $1, %eax, %eax
    ret
END(retargets)
    FILL

// Functions that are not short, with fill behind them.
.irp name, host1, host2, host3, host4
FUNCTION(\name)
    div ARG
    ret
END(\name)
    FILL
.endr
#endif

// The return is a target too, and nothing behind it is free.
FUNCTION(leaves_earlier)
    mov $7, %eax
    test ARG, ARG
    jnz 2f
1:  ret
2:  lea 1(ARG), %eax
    imul $1, %eax, %eax
    jmp 1b
END(leaves_earlier)

// Its operand counts from the instruction, which moves.
FUNCTION(moves_a_load)
    lea seven(%rip), %rax
    ret
END(moves_a_load)

// Too long a stub for any fill.
FUNCTION(moves_a_constant)
    movabs $0x1122334455667788, %rax
    ret
END(moves_a_constant)

FUNCTION(last)
    div ARG
    ret
END(last)

    .data
    .globl seven
#ifndef _WIN32
    .hidden seven
#endif
seven: .long 7
#ifndef _WIN32
    .section .note.GNU-stack, "", @progbits
#endif
