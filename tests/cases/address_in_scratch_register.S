// A hand-written callee takes an address in a register that a call would clobber, or leaves one there for its caller.
// build: gcc -DREGISTER=%rax
// build: gcc -DREGISTER=%rdx
// build: gcc -DREGISTER=%r9
// build: gcc -DREGISTER=%rcx -DKEPT
// leave: address-arithmetic first
	.text
	.type first, @function
first:	mov $1, %eax
	ret
	.size first, . - first

	.type second, @function
second:	xor %eax, %eax
	ret
	.size second, . - second

	.type callee, @function
#ifdef KEPT
callee:	ret
#else
callee:	add $(second - first), REGISTER
	jmp *REGISTER
#endif
	.size callee, . - callee

	.globl main
	.type main, @function
main:	mov $7, %eax
	lea first(%rip), REGISTER
	call callee
#ifdef KEPT
	add $(second - first), REGISTER
	call *REGISTER
#endif
	ret
	.size main, . - main
	.section .note.GNU-stack, "", @progbits
