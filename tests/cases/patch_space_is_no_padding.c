// The space for a patch stands where padding would, in an object and in a linked file.
// build: gcc -O2 -fpatchable-function-entry=5
// build: gcc -O2 -fpatchable-function-entry=5 -fno-pie -no-pie
// build: gcc -O2 -fpatchable-function-entry=85,80
// flags: --passes unpad
// check: cmp plain.o padded.o && cmp plain.exe patched.exe
#include <string.h>

void empty(void) {}
void (*volatile pointer)(void) = empty;

int main(void) { return memcmp(pointer, "\x90\x90\x90\x90\x90\xc3", 6) != 0; }
