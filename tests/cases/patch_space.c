// NOPs ahead of an entry and behind it are space for a patch, and a table points at them. They must stay as they are.
// build: gcc -O2 -fpatchable-function-entry=5,2 -falign-functions=1
// build: clang-22 -O2 -fpatchable-function-entry=5,2
// check: ! cmp -s plain.o padded.o
#include <string.h>

__attribute__((noinline)) int first(int x) { return x; }
__attribute__((noinline)) int second(int x) { return x + 1; }

extern const char *const __start___patchable_function_entries[], *const __stop___patchable_function_entries[];

int main(void) {
    int found = 0;
    for (const char *const *entry = __start___patchable_function_entries; entry < __stop___patchable_function_entries; entry++) {
        if (memcmp(*entry, "\x90\x90", 2) || !memchr("\x90\x0f", (*entry)[2], 2)) return 1;
        found += *entry + 2 == (const char *)first || *entry + 2 == (const char *)second;
    }
    return found != 2 || first(second(found)) != 3;
}
