// LLVM's CFI indexes a table of jumps from other objects, so its entries keep their distances.
// build: gcc
// link: none
// flags: --passes align-functions
// leave: address-arithmetic second
    .macro entry name
    .globl \name
    .type \name, @function
\name:
    jmp \name\().cfi
    .fill 3, 1, 0xcc
    .size \name, 8
    .endm

    .p2align 3
    .globl __typeid__ZTSFiiE_global_addr
__typeid__ZTSFiiE_global_addr:
    entry first
    entry second
