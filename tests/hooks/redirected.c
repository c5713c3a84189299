// Each `old_` function is to be redirected to its `new_` one in replacements.c. `run` gives the line of the first check that
// fails, or zero.
#define APART __attribute__((noinline, noclone))
#define CHECK(holds) if (!(holds)) return __LINE__

static volatile int one = 1;
int elsewhere(int);

// GCC sees that this leaves most registers alone, and keeps values in them across its calls.
APART int old_leaf(int x) { return x + 1; }

APART int old_many(int a, int b, int c, int d, int e, int f, int g, int h) { return a + b + c + d + e + f + g + h; }

// It calls what its compiler cannot see, so its callers keep to the convention.
APART int old_caller(int x) { return elsewhere(x) + 1; }

APART int keeps_values(int a, int b, int c) {
    int first = old_leaf(a), second = old_leaf(b);
    return first * c + second * a + old_leaf(c) * b;
}

APART int tail_call(int x) { return old_leaf(2 * x); }

APART int branches(int x) { return x > 0 ? old_caller(x) : 0; }

int run(void) {
    int n = one, (*volatile pointer)(int) = old_leaf;
    CHECK(keeps_values(n, n + 1, n + 2) == 100 * 3 + 200 * 1 + 300 * 2);
    CHECK(tail_call(n) == 200);
    CHECK(old_many(n, n + 1, n + 2, n + 3, n + 4, n + 5, n + 6, n + 7) == 12345678);
    CHECK(old_caller(n) == 1003 && branches(n) == 1003 && branches(-n) == 0);
    CHECK(pointer(n) == 2);
    return 0;
}
