// The walk: where it ends, what it counts, and which path decides.
// build: gcc
// link: none
// nops: bare 8
// nops: three_cycles 2
// nops: four_cycles 0
// nops: two_returns 4 2
// nops: shortest_decides 4
// nops: half_padded 8
// nops: landing_mark 7
// nops: calls 0
// nops: spins 4
// nops: tail_calls 2
// nops: seldom 0
	.macro function name, body:vararg
	.type \name, @function
\name:	.irp line, \body
	\line
	.endr
	.size \name, . - \name
	.endm

	.text
	function bare, ret
	function three_cycles, "inc %eax", "inc %eax", "inc %eax", ret
	function four_cycles, "inc %eax", "inc %eax", "inc %eax", "inc %eax", ret
	function two_returns, "test %edi, %edi", "jz 1f", ret, "1: inc %eax", ret
	function shortest_decides, "test %edi, %edi", "jz 1f", "inc %eax", "1: ret"
	function half_padded, nop, nop, nop, ret
	function landing_mark, endbr64, ret
	function calls, "call bare", ret
	function spins, "1: dec %edi", "jnz 1b", ret
	function tail_calls, "test %edi, %edi", "jz bare", "inc %eax", ret
	.section .text.unlikely, "ax", @progbits
	function seldom, ret
