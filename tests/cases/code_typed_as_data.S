// As in LuaJIT: another object holds plain offsets from a data symbol at the start of the code.
// build: gcc
// link: none
// leave: read-as-data first second
	.text
	.globl handlers
	.type handlers, @object
handlers:
	.type first, @function
first:	ret
	.size first, . - first
	.type second, @function
second:	ret
	.size second, . - second
