// GCC leaves traps ahead of a function that may be hooked, and they are no fill.
// build: gcc -Os
// build: gcc -O2 -m32
// build: x86_64-w64-mingw32-gcc -Os
__attribute__((noinline)) int ahead(int x) { return x; }
__attribute__((ms_hook_prologue, noinline)) int hooked(int x) { return x + 1; }

int main(void) {
    unsigned char *volatile entry = (void *)hooked;
    for (unsigned back = 1; back <= 4 * sizeof entry; back++)
        if (entry[-(int)back] != 0xcc) return 1;
    return ahead(hooked(0)) != 1;
}
