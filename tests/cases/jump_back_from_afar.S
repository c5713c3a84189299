// A jump with no unwind entry leads back to a short return, and is turned to a stub where it stands.
// build: gcc
// flags: --threshold 12
    .type add, @function
add:
    .cfi_startproc
    cmpl $0, 4(%rsi)
    js 2f
    addq $1, (%rdi)
1:  ret
    .cfi_endproc
    .size add, . - add

    .globl main
    .type main, @function
main:
    .cfi_startproc
    push $0
    .cfi_adjust_cfa_offset 8
    mov %rsp, %rdi
    mov %rsp, %rsi
    call add
    pop %rax
    .cfi_adjust_cfa_offset -8
    dec %eax
    ret
    .cfi_endproc
    .size main, . - main

    .section afar, "ax"
2:  jmp 1b
    .section .note.GNU-stack
