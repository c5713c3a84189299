// No alignment may come between an entry and its prefix: the hash of its type, or the space for a patch.
// build: gcc -O2 -fpatchable-function-entry=3,3
// build: clang-22 -O2 -fpatchable-function-entry=3,3
// build: clang-22 -O2 -fsanitize=kcfi
// build: clang-22 -O2 -fsanitize=kcfi -fpatchable-function-entry=3,3
// build: clang-22 -O2 -fsanitize=kcfi -fpatchable-function-entry=3,3 -fno-integrated-as
// build: clang-22 -O2 -fsanitize=function -fsanitize-trap=function
// flags: --passes pad-short,align-branches,align-functions --function-alignment 64
// pad: same next
int same(int x) { return x; }
int next(int x) { return x + 1; }
int (*volatile table[])(int) = {same, next};

extern const char *const __start___patchable_function_entries[] __attribute__((weak));
extern const char *const __stop___patchable_function_entries[] __attribute__((weak));

int main(void) {
    const char *const *start = __start___patchable_function_entries, *const *stop = __stop___patchable_function_entries;
    int found = 0;
    for (const char *const *entry = start; entry < stop; entry++)
        found += *entry + 3 == (const char *)table[0] || *entry + 3 == (const char *)table[1];
    return (start && found != 2) || table[0](table[1](2)) != 3;
}
