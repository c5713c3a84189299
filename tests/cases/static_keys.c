// A section of the program's own names a NOP and a label by their distances, and the one becomes a jump to the other.
// build: gcc -Os
#include <string.h>
#include <sys/mman.h>

#define KEY(label) \
    asm goto("1: .byte 0x0f, 0x1f, 0x44, 0, 0\n.pushsection keys, \"a\"\n.balign 4\n.long 1b - ., %l0 - .\n.popsection" :::: label)

__attribute__((noinline)) int skips_sum(int x) {
    KEY(out);
    x += 5;
out:
    return x;
}

__attribute__((noinline)) void skips_store(int *p) {
    KEY(out);
    *p += 1;
out:;
}

extern int __start_keys[], __stop_keys[];

int main(void) {
    for (int *key = __start_keys; key < __stop_keys; key += 2) {
        char *site = (char *)key + key[0], *label = (char *)(key + 1) + key[1];
        int distance = label - site - 5;
        mprotect((void *)((long)site & -4096), 8192, PROT_READ | PROT_WRITE | PROT_EXEC);
        *site = 0xe9;
        memcpy(site + 1, &distance, 4);
    }
    int stored = 0;
    skips_store(&stored);
    return skips_sum(1) != 1 || stored;
}
