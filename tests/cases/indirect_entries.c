// Code that only a table, a resolver or a saved context leads to: constructors, an ifunc, computed gotos and longjmp.
// build: gcc -O2 -g -falign-functions=1
// build: gcc -O2 -g -m32 -fPIC -falign-functions=1
// build: clang-22 -O2 -g -falign-functions=1
// pad: chosen
#include <setjmp.h>

static volatile int started;
__attribute__((constructor)) static void start(void) { started = 1; }

static int chosen(void) { return 2; }
static int (*resolve(void))(void) { return chosen; }
int resolved(void) __attribute__((ifunc("resolve")));

__attribute__((noinline)) int interpret(const unsigned char *op, int x) {
    static void *const steps[] = {&&done, &&twice, &&less};
    if (__builtin_expect(!op, 1)) return x;
    goto *steps[*op++];
twice:
    x *= 2;
    goto *steps[*op++];
less:
    x -= 1;
    goto *steps[*op++];
done:
    return x;
}

int main(void) {
    static jmp_buf context;
    static const unsigned char program[] = {1, 2, 1, 0};
    const unsigned char *volatile first = program;
    if (setjmp(context)) return started != 7;
    started += interpret(first, resolved());
    longjmp(context, 1);
}
