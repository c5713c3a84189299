# LLVM-MCA-BEGIN
	vmovups	(%rdi,%rax), %ymm0
	vfmadd231ps	(%rsi,%rax), %ymm0, %ymm1
	vperm2f128	$1, %ymm1, %ymm1, %ymm2
	vcmpnlt_uqps	%ymm2, %ymm0, %ymm3
	vmovaps	%ymm3, %ymm4
	vxorps	%xmm5, %xmm5, %xmm5
	vzeroupper
# LLVM-MCA-END
# LLVM-MCA-BEGIN
	vpcmpltud	%zmm1, %zmm0, %k1
	vaddps	(%rdi){1to16}, %zmm0, %zmm2 {%k1} {z}
	vmulpd	{rz-sae}, %zmm2, %zmm17, %zmm3
	vpternlogd	$150, %zmm3, %zmm2, %zmm0 {%k2}
	vgatherdps	64(%rax,%zmm4,4), %zmm5 {%k3}
	kmovw	%k1, %eax
# LLVM-MCA-END
