// Unwind entries that say more than padfn can follow: an exception table in another object, and a rule that reads the
// instruction pointer.
// build: gcc
// link: none
// leave: unwind-info table_elsewhere reads_own_address
// pad: plain
    .macro function name, rule
    .section .text.\name, "ax"
    .type \name, @function
\name:
    .cfi_startproc
    \rule
    test %edi, %edi
    jne 1f
    ret
1:  imul %edi, %edi
    ret
    .cfi_endproc
    .size \name, . - \name
    .endm

    function table_elsewhere, ".cfi_lsda 0x1b, table"
    function reads_own_address, ".cfi_escape 0x0f, 1, 0x60"
    function plain
