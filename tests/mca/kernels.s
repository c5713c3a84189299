# Blocks that every model can run, each built around one part of the pipeline.

# LLVM-MCA-BEGIN dot product
.Ldot:
	movsd	(%rdi,%rax,8), %xmm1
	mulsd	(%rsi,%rax,8), %xmm1
	addsd	%xmm1, %xmm0
	incq	%rax
	cmpq	%rax, %rdx
	jne	.Ldot
# LLVM-MCA-END

# LLVM-MCA-BEGIN pointer chase
	movq	8(%rdi), %rdi
	addl	(%rdi), %eax
	testq	%rdi, %rdi
# LLVM-MCA-END

# LLVM-MCA-BEGIN stores
	movq	%rax, (%rdi)
	movl	$-1, 8(%rdi)
	addl	%ecx, counter+4(%rip)
	movq	16(%rsi), %rdx
	movaps	%xmm0, -32(%rbp)
	movq	%fs:40, %rcx
# LLVM-MCA-END

# LLVM-MCA-BEGIN partial registers
	imulw	%ax, %bx
	movb	%bl, %ah
	setne	%cl
	addl	%ecx, %eax
	movzbl	%ah, %edx
# LLVM-MCA-END

# LLVM-MCA-BEGIN idioms and moves
	xorl	%eax, %eax
	movl	%eax, %ebx
	pxor	%xmm1, %xmm1
	movaps	%xmm1, %xmm2
	pcmpeqd	%xmm3, %xmm3
	imulq	%rsi, %rdi
	movq	%rdi, %rsi
	sbbl	%ecx, %ecx
	adcq	$0, %rdx
	xchgq	%r8, %rbx
# LLVM-MCA-END

# LLVM-MCA-BEGIN dividers
	divsd	%xmm1, %xmm0
	sqrtss	%xmm2, %xmm3
	cqto
	idivq	%rcx
# LLVM-MCA-END

# LLVM-MCA-BEGIN one port
	mulps	%xmm0, %xmm1
	mulps	%xmm0, %xmm2
	shufps	$27, %xmm0, %xmm3
	pshufd	$200, %xmm0, %xmm4
	cmpltps	%xmm0, %xmm5
	shlq	$3, %rax
	shrl	%ebx
	leaq	-12(%rax,%rbx,4), %rcx
# LLVM-MCA-END

# LLVM-MCA-BEGIN frame
	pushq	%rbp
	movq	%rsp, %rbp
	subq	$4096, %rsp
	movl	$message, %edi
	callq	puts@PLT
	addq	$4096, %rsp
	popq	%rbp
	retq
# LLVM-MCA-END

# LLVM-MCA-BEGIN barriers
	movl	(%rdi), %eax
	lfence
	movl	%eax, (%rsi)
	sfence
	lock xaddl	%ecx, (%rdx)
	mfence
# LLVM-MCA-END

# LLVM-MCA-BEGIN outer
	addl	%eax, %ebx
# LLVM-MCA-BEGIN inner
	cmovgl	%ebx, %ecx
	andl	$4294967280, %ecx
# LLVM-MCA-END outer
	nopl	8(%rax,%rax)
# LLVM-MCA-END inner
