// The kernel restarts what lies between two addresses, so the store that commits has to stay there.
// build: gcc -Os
// flags: --threshold 8
// check: padfn plain.exe -o more.exe --threshold 12 && ./more.exe
#include <string.h>

__attribute__((noinline)) void add(long *sum, void **current) {
again:
    asm goto(".pushsection __rseq_cs, \"aw\"\n.balign 32\n3: .long 0, 0\n.quad 1f, 2f - 1f, 4f\n.popsection\n"
             "lea 3b(%%rip), %%rax; mov %%rax, (%1)\n"
             "1: cmpl $0, 12(%1); js 4f; addq $1, (%0)\n2:\n"
             ".pushsection __rseq_failure, \"ax\"\n.byte 0x0f, 0xb9, 0x3d\n.long 0x53053053\n4: jmp %l2\n.popsection"
             :: "D"(sum), "S"(current) : "rax", "memory" : again);
}

int main(void) {
    long sum = 0;
    void *current[2] = {0};
    add(&sum, current);
    struct { long flags; char *start; long length; } *sequence = current[0];
    return sum != 1 || memcmp(sequence->start + sequence->length - 4, "\x48\x83\x07\x01", 4);
}
