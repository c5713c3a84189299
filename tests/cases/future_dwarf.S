// Debug information of an unknown version may hold any lengths. Code that it does not name is padded.
// build: gcc
// link: none
// pad: unnamed
// leave: debug-info named
	.section .text.named, "ax", @progbits
	.type named, @function
named:	ret
	.size named, . - named

	.text
	.type unnamed, @function
unnamed:
	ret
	.size unnamed, . - unnamed

	.section .debug_line, "", @progbits
	.long 10
	.word 6
	.quad named
