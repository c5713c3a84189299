// Calls each function a known number of times, and asks hook.c what it saw. `run` gives the line of the first check that
// fails, or zero. With LOOKUP, the program is linked without the hook.
#define _GNU_SOURCE
#include <stdarg.h>

#define APART __attribute__((noinline, noclone))
#define CHECK(holds) if (!(holds)) return __LINE__

#ifdef LOOKUP
#include <dlfcn.h>
#define calls_of ((int (*)(void *, void **))dlsym(RTLD_DEFAULT, "calls_of"))
#else
// padfn would take a function whose address it sees compared for one that a signal handler knows, and not move it.
int calls_of(void *function, void **return_address), (*volatile ask)(void *, void **) = calls_of;
#define calls_of ask
#endif
void loops_back(void), start_loop(void), record_twice(void *records), record_again(void);

static volatile int sink, ten = 10;
static void *volatile returned_to;
static volatile double half = 0.5;

// GCC sees that it leaves most registers alone, and keeps values in them across its calls.
APART static int leaf(int x) { return x + ten; }

APART static int tail_call(int x) { return leaf(x * 2); }

APART static void recursive(int depth) {
    if (depth > 1) recursive(depth - 1);
    sink = depth;
}

APART static double variadic(int count, ...) {
    va_list list;
    double sum = 0;
    va_start(list, count);
    while (count--) sum += va_arg(list, double);
    va_end(list);
    return sum;
}

APART static long double extended(long double x) { return x * half; }

APART static int many(int a, int b, int c, int d, int e, int f, int g, int h) {
    return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h;
}

APART static void note_caller(void) { returned_to = __builtin_return_address(0); }

APART static void unused(void) { sink = 1; }

int run(void) {
    static char records[2][1024];
    void *last;
    int sum = 0, n = ten;
    for (int i = 0; i < 100 * n; i++) sum += leaf(i);
    CHECK(sum == 509500 && calls_of(leaf, &last) == 1000);
    CHECK(tail_call(n) == 30 && calls_of(tail_call, &last) == 1 && calls_of(leaf, &last) == 1001);
    recursive(n);
    CHECK(calls_of(recursive, &last) == 10);
    CHECK(variadic(3, half, 2 * half, 4 * half) == 3.5 && calls_of(variadic, &last) == 1);
    CHECK(extended(n) + extended(n + 2) == 11 && calls_of(extended, &last) == 2);
    CHECK(many(n, n + 1, n + 2, n + 3, n + 4, n + 5, n + 6, n + 7) == 528);
    note_caller();
    CHECK(calls_of(note_caller, &last) == 1 && last == returned_to);
    CHECK(calls_of(unused, &last) == 0);
    start_loop();
    CHECK(calls_of(loops_back, &last) == 1);
    record_twice(records);
    CHECK(calls_of(record_again, &last) == 1 && records[0][0] == 100);
    for (int at = 0; at < 1024; at++) CHECK(records[0][at] == records[1][at]);
    return 0;
}
