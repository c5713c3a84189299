// A hook that counts the calls of each function, and changes all that a C function may. It needs no library, so it also runs
// while a static program starts.
#include <stdint.h>

#define SLOTS 4096

static struct slot {
    void *function, *return_address;
    int calls;
} slots[SLOTS];
static int faults;

// Were this hooked, the hook would recurse.
__attribute__((noinline)) static struct slot *slot_of(void *function) {
    uintptr_t nth = (uintptr_t)function % SLOTS;
    while (slots[nth].function && slots[nth].function != function) nth = (nth + 1) % SLOTS;
    slots[nth].function = function;
    return &slots[nth];
}

void on_entry(void *function, void *return_address) {
    struct slot *slot = slot_of(function);
    slot->calls++;
    slot->return_address = return_address;

    // The convention promises an aligned stack, a clear direction flag and an empty x87 stack.
    _Alignas(16) char aligned[16];
    uintptr_t address = (uintptr_t)aligned, flags;
    int sum;
    __asm__ volatile("pushf; pop %1" : "+r"(address), "=r"(flags) : : "memory");
    __asm__ volatile(".rept 8; fld1; .endr; .rept 7; faddp; .endr; fistpl %0" : "=m"(sum));
    faults += address % 16 != 0 || flags & 0x400 || sum != 8;

#ifdef __x86_64__
    __asm__ volatile(".irp r, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11; mov $-1, %%\\r; .endr"
                     : : : "rax", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11");
#else
    __asm__ volatile(".irp r, eax, ecx, edx; mov $-1, %%\\r; .endr" : : : "eax", "ecx", "edx");
#endif
    __asm__ volatile(".irp n, 0, 1, 2, 3, 4, 5; vpcmpeqd %xmm\\n, %xmm\\n, %xmm\\n; .endr");
#ifdef AVX512
    __asm__ volatile("kxnorw %k1, %k1, %k1");
#endif
}

// How often a function was entered, and from where at last. -1 if the hook was ever called in a wrong state.
int calls_of(void *function, void **return_address) {
    for (int nth = 0; nth < SLOTS; nth++) {
        if (slots[nth].function != function) continue;
        *return_address = slots[nth].return_address;
        return faults ? -1 : slots[nth].calls;
    }
    return 0;
}
