// Short paths through functions that have a frame.
#define FUNCTION(name) .p2align 4; .globl name; .def name; .scl 2; .type 32; .endef; .seh_proc name; name:
    .text
FUNCTION(framed)
    push %rsi
    .seh_pushreg %rsi
    .seh_endprologue
    mov $5, %eax
    pop %rsi
    ret
    .seh_endproc

// The early exit jumps to the epilog's return.
FUNCTION(early)
    test %ecx, %ecx
    je 1f
    push %rbx
    .seh_pushreg %rbx
    sub $32, %rsp
    .seh_stackalloc 32
    .seh_endprologue
    mov %ecx, %ebx
    imul %ebx, %ecx
    mov %ecx, %eax
    add $32, %rsp
    pop %rbx
1:  ret
    .seh_endproc

FUNCTION(into_epilog)
    push %rbx
    .seh_pushreg %rbx
    .seh_endprologue
    jrcxz 1f
    mov %ecx, %ebx
    imul %ecx, %ebx
    mov %ebx, %eax
1:  pop %rbx
    ret
    .seh_endproc

// The early return stands ahead of the prolog's steps, whose offsets have to follow.
FUNCTION(in_prolog)
    test %ecx, %ecx
    jne 1f
    ret
    .p2align 4
1:  push %rsi
    .seh_pushreg %rsi
    push %rbx
    .seh_pushreg %rbx
    .seh_endprologue
    mov %ecx, %esi
    mov %ecx, %ebx
    imul %esi, %ebx
    mov %ebx, %eax
    pop %rbx
    pop %rsi
    ret
    .seh_endproc
    .p2align 4
