// MSVC's kinds of unwind and handler data, written out. With PADDED it holds the NOPs that padfn should put in, so the
// assembler works out what each table should become.
#ifdef PADDED
#define PAD .fill 4, 1, 0x90
#else
#define PAD
#endif
#define EARLY_EXIT test %ecx, %ecx; jne 1f; PAD; ret; 1:
#define FUNCTION(name) .section .text$mn, "xr", one_only, name; .p2align 4; .globl name; .def name; .scl 2; .type 32; .endef; name:
#define ENTRY(name, start, end, info) .section .pdata, "dr", associative, name; .p2align 2; .rva start, end, info
#define XDATA(name) .section .xdata, "dr", associative, name; .p2align 2

// A chained entry, and version 2 records of an epilog that lies ahead of the padding.
FUNCTION(chained)
    jmp .Lchained_start
.Lchained_epilog:
    pop %rbx
    ret
.Lchained_start:
    jne 1f
    PAD
    ret
1:  push %rbx
.Lchained_pushed:
    call elsewhere
.Lchained_middle:
    call elsewhere
    jmp .Lchained_epilog
.Lchained_end:
XDATA(chained)
.Lchained_info:
    .byte 2, .Lchained_pushed - chained, 3, 0
    .byte 2, 6, .Lchained_middle - .Lchained_epilog, 6
    .byte .Lchained_pushed - chained, 0x30, 0, 0
.Lchained_more:
    .byte 0x21, 0, 0, 0
    .rva chained, .Lchained_middle, .Lchained_info
ENTRY(chained, chained, .Lchained_middle, .Lchained_info)
    .rva .Lchained_middle, .Lchained_end, .Lchained_more

FUNCTION(scoped)
    EARLY_EXIT
    push %rbx
.Lscoped_try:
    call elsewhere
    nop
.Lscoped_tried:
    pop %rbx
    ret
.Lscoped_except:
    call elsewhere
    jmp .Lscoped_tried
.Lscoped_end:
XDATA(scoped)
.Lscoped_info:
    .byte 9, .Lscoped_try - scoped, 1, 0, .Lscoped_try - scoped, 0x30, 0, 0
    .rva __C_specific_handler
    .long 1
    .rva .Lscoped_try, .Lscoped_tried
    .long 1
    .rva .Lscoped_except
ENTRY(scoped, scoped, .Lscoped_end, .Lscoped_info)

// The first step of its state map and its continuation outgrow a byte, and move the unwind information behind them.
FUNCTION(compact)
    EARLY_EXIT
    push %rbx
.Lcompact_pushed:
    .fill 119, 1, 0x98
.Lcompact_try:
    xor %eax, %eax
.Lcompact_resume:
    call elsewhere
    nop
.Lcompact_tried:
    pop %rbx
    ret
.Lcompact_end:
#ifdef PADDED
#define WIDE(distance) .short (distance) * 4 + 1
#else
#define WIDE(distance) .byte (distance) * 2
#endif
XDATA(compact)
.Lcompact_header:
    .byte 0x30
    .rva .Lcompact_blocks, .Lcompact_states
.Lcompact_blocks:
    .byte 2, 0, 0, 2
    .rva .Lcompact_catches
.Lcompact_catches:
    .byte 2, 0x11, 0x80
    .rva funclet
    WIDE(.Lcompact_resume - compact)
#ifdef PADDED
    .fill 3, 1, 0
#endif
.Lcompact_states:
    .byte 4
    WIDE(.Lcompact_try - compact)
    .byte 2, (.Lcompact_tried - .Lcompact_try) * 2, 0
#ifdef PADDED
    .fill 3, 1, 0
#endif
    .p2align 2
.Lcompact_info:
    .byte 0x19, .Lcompact_pushed - compact, 1, 0, .Lcompact_pushed - compact, 0x30, 0, 0
    .rva __CxxFrameHandler4, .Lcompact_header
ENTRY(compact, compact, .Lcompact_end, .Lcompact_info)

#ifdef STRANGER
FUNCTION(strange)
    EARLY_EXIT
    jmp elsewhere
.Lstrange_end:
XDATA(strange)
.Lstrange_info:
    .byte 9, 0, 0, 0
    .rva unknown_handler
    .long 5
ENTRY(strange, strange, .Lstrange_end, .Lstrange_info)
#endif
