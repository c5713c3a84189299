// Keeps the flags live across blocks, a call and a return, and a value in the red zone. It exits 0 if they all last.
    .globl main
    .type main, @function
main:
    .cfi_startproc
    sub $8, %rsp
    .cfi_adjust_cfa_offset 8
    mov $5, %edi
    call is_five
    jne 9f
    mov $4, %edi
    call is_five
    je 9f
    cmp $4, %edi
    call was_equal
    xor $1, %eax
    jmp 8f
9:  mov $1, %eax
8:  add $8, %rsp
    .cfi_adjust_cfa_offset -8
    ret
    .cfi_endproc
    .size main, . - main

    .p2align 4
    .type is_five, @function
is_five:
    .cfi_startproc
    mov %edi, -8(%rsp)
    cmp $5, %edi
    jg 1f
    jl 2f
    mov -8(%rsp), %edi
    ret
1:  ret
2:  mov -8(%rsp), %edi
    ret
    .cfi_endproc
    .size is_five, . - is_five

    .p2align 4
    .type was_equal, @function
was_equal:
    .cfi_startproc
    mov $0, %eax
    sete %al
    ret
    .cfi_endproc
    .size was_equal, . - was_equal

    .section .note.GNU-stack, "", @progbits
