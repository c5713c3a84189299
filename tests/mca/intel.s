	.intel_syntax
top:
	mov	rax, qword ptr [rdi + 8*rcx - 16]
	add	eax, dword ptr [rip + table+8]
	mov	esi, offset message
	movzx	edx, byte ptr fs:[rbx]
	and	edx, -16
	mulps	xmm0, xmmword ptr [rsp]
	dec	rcx
	jne	top
