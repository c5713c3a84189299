# Each `# want:` line gives counters of the function below it.
	.macro function name
	.p2align 4
	.type \name, @function
\name:
	.endm

	.text
# want: insts=10 branches=2 calls=1 returns=2 blocks=6 nops=1 loads=0 stores=0
	function flow
	test %edi, %edi
	jz 1f
	call elsewhere
	nop
	jmp 2f
1:	dec %ecx
	jrcxz 3f
	ret
3:	inc %eax
2:	ret

# want: floats=9 vector=4 ints=0 uints=0 non_atom=1
	function floats
	addsd %xmm1, %xmm0
	mulps %xmm1, %xmm0
	ucomiss %xmm1, %xmm0
	cmpltsd %xmm1, %xmm0
	cvtsi2sd %eax, %xmm0
	cvtps2pd %xmm1, %xmm0
	vfmadd231ps %ymm1, %ymm2, %ymm0
	fmulp
	fsqrt
	movaps %xmm1, %xmm0
	movsd %xmm1, %xmm0
	movq %xmm0, %rax
	fxch
	ret

# want: ints=9 uints=0 floats=0 vector=1
	function signed
	add %esi, %eax
	sub %esi, %eax
	imul %esi, %eax
	cqto
	idiv %rsi
	sar %eax
	movslq %eax, %rax
	cmp %esi, %eax
	paddd %xmm1, %xmm0
	lea 1(%rax), %eax
	ret

# want: uints=11 ints=0 floats=0 non_atom=1
	function unsigned
	div %rsi
	shl %eax
	shr %eax
	and %esi, %eax
	or %esi, %eax
	xor %esi, %eax
	movzbl %al, %eax
	bts %esi, %eax
	popcnt %esi, %eax
	tzcnt %esi, %eax
	pxor %xmm1, %xmm0
	ret

# want: atomic=3 fence=3 barrier=2 loads=3 stores=3
	function ordering
	lock incl (%rdi)
	lock cmpxchg %esi, (%rdi)
	xchg %eax, (%rdi)
	xchg %eax, %esi
	mfence
	lfence
	sfence
	cpuid
	mov %rax, %cr3
	ret

# want: local_ldst=8 local_bytes=46 static_ldst=0 tls_ldst=0 loads=7 stores=4
	function stack
	push %rbp			# 8
	mov %rsp, %rbp
	movb $1, -1(%rbp)		# 1
	lea -64(%rbp), %rbx
	and $-16, %rbx
	mov %rbx, %rcx
	add %rsi, %rcx
	movaps (%rcx), %xmm0		# 16
	incw (%rdi,%rcx)		# 2 and 2
	mov (%rcx), %rcx		# 8, and what is loaded may point anywhere
	mov (%rcx), %eax
	mov %rbx, %rax
	call elsewhere
	mov (%rax), %eax
	movb $0, (%rdx)
	cmpb $0, (%rbx)			# 1
	pop %rbp			# 8
	ret

# Paths agree on %rdx, and not on %rax.
# want: local_ldst=1 local_bytes=2 static_ldst=0 loads=2
	function join
	mov %rsp, %rax
	mov %rsp, %rdx
1:	mov (%rax), %ecx
	mov (%rdx), %cx
	add $2, %rdx
	lea table(%rip), %rax
	loop 1b
	ret

# want: static_ldst=6 static_bytes=27 local_ldst=0 tls_ldst=0
	function globals
	mov table(%rip), %eax		# 4
	lea table(%rip), %rdx
	mov (%rdx,%rdi,8), %rax		# 8
	mov table(,%rdi,2), %ax		# 2
	mov $table, %ecx
	mov 1(%rcx), %al		# 1
	mov other@GOTPCREL(%rip), %rsi	# 8
	mov %eax, (%rsi)		# 4
	mov %eax, (%rdi)
	ret

# want: tls_ldst=5 tls_bytes=19 static_ldst=1 static_bytes=8
	function threads
	mov %fs:mine@tpoff, %eax	# 4
	mov %fs:0, %rdx			# 8
	add mine@gottpoff(%rip), %rdx	# 8 from the GOT
	mov (%rdx), %ax			# 2
	lea mine@tlsld(%rip), %rdi
	call __tls_get_addr@PLT
	mov (%rax), %cl			# 1
	mov mine@dtpoff(%rax), %ecx	# 4
	ret

# Neither the table nor the fill behind the function is counted.
# want: insts=2 returns=1 nops=0
	function with_data
	lea table(%rip), %rax
	ret
	.type inline_table, @object
inline_table:
	.byte 0xc3, 0xc3, 0xc3, 0xff, 0xff
	.size inline_table, 5

	.data
table:	.zero 64
	.section .tbss, "awT", @nobits
mine:	.zero 8
