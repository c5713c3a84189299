// The new functions for redirected.c.
#include <stdint.h>

int old_caller(int);

int elsewhere(int x) { return 2 * x; }

// It changes all that a C function may, and gives a wrong result if the stack is not aligned.
int new_leaf(int x) {
    _Alignas(16) char aligned[16];
    uintptr_t address = (uintptr_t)aligned;
    __asm__("" : "+r"(address));
#ifdef __x86_64__
    __asm__ volatile(".irp r, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11; mov $-1, %%\\r; .endr"
                     : : : "rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11");
#else
    __asm__ volatile(".irp r, eax, ecx, edx; mov $-1, %%\\r; .endr" : : : "eax", "ecx", "edx");
#endif
    return address % 16 ? -1 : 100 * x;
}

int new_many(int a, int b, int c, int d, int e, int f, int g, int h) {
    return ((((((a * 10 + b) * 10 + c) * 10 + d) * 10 + e) * 10 + f) * 10 + g) * 10 + h;
}

// A wrapper's own call of the old function stays.
int new_caller(int x) { return 1000 + old_caller(x); }
