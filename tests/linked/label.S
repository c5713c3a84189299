// A block that only its label's address leads to jumps to the return of `tight`, so no detour may overwrite that return.
#define BEGIN(name) .type name, @function; name: .cfi_startproc
#define END(name) .cfi_endproc; .size name, . - name

        .p2align 4
BEGIN(through_label)
        imul %edi, %edi
        lea 1f(%rip), %rcx
        jmp *%rcx
1:      xor %eax, %eax
        jmp .Lreturn
END(through_label)

        // The fill behind this would take a stub.
        .p2align 4
BEGIN(spare)
        imul %edi, %edi
        ret
END(spare)

        .p2align 4
BEGIN(tight)
        lea 1(%rdi), %eax
.Lreturn:
        ret
END(tight)

        .globl main
BEGIN(main)
        call spare
        call tight
        jmp through_label
END(main)

        .section .note.GNU-stack, "", @progbits
