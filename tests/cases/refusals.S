// One function for each of several reasons to leave it alone, each in a section of its own. `bystander` shares a section
// with one of them, and is padded all the same.
// build: gcc
// link: none
// pad: bystander
// leave: unknown-relocation narrow
// leave: unproved-code maybe_table
// leave: read-as-data inspected
// leave: address-arithmetic stub0 stub1
// leave: ambiguous-table ambiguous
// leave: fixed-sequence prefixed
// leave: branch-range counted
// leave: unknown-section described
// leave: unwind-info trampoline
// leave: field-overflow catcher
	.macro begin name
	.section .text.\name, "ax", @progbits
	.type \name, @function
\name:
	.endm
	.macro end name
	.size \name, . - \name
	.endm

	begin narrow
	ret
	end narrow
	.data
	.word narrow

	.section .text.maybe_table, "ax", @progbits
	.globl maybe_table
maybe_table:
	.byte 0xc3, 0x06, 0x07, 0x0e

	begin inspected
	ret
	end inspected
	.type bystander, @function
bystander:
	movzbl inspected(%rip), %eax
	ret
	end bystander

	begin stub0
	ret
	end stub0
	.type stub1, @function
stub1:	ret
	end stub1
	.type choose, @function
choose:	lea stub0(%rip), %rax
	add %rdi, %rax
	jmp *%rax
	end choose

	begin ambiguous
1:	cld
	ret
	cld
	cld
	cld
	cld
	ud2
	end ambiguous
	.section .rodata.ambiguous, "a"
base:	.long 0
	.long 1b - base

	begin prefixed
	jmp 1f
	jz 2f
2:	ud2
1:	jnz 3f
	rep
3:	ret
	end prefixed

	begin counted
	js 1f
	jrcxz 2f
1:	ret
	.rept 63
	inc %eax
	.endr
2:	ud2
	end counted

	begin described
	ret
1:	end described
	.section .lengths, "a"
	.quad described, 1b - described

	begin trampoline
	.cfi_startproc
	.cfi_signal_frame
	ret
	.cfi_endproc
	end trampoline

	begin catcher
	.cfi_startproc
	.cfi_lsda 3, .Lsites
	js 1f
	ret
1:	.fill 65530, 1, 0xfc
2:	ud2
	.cfi_endproc
	end catcher
	.section .gcc_except_table, "a"
.Lsites:
	.byte 0xff, 0xff, 2, 7
	.word 0, 1, 2b - catcher
	.byte 0
