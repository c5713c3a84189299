// Table entries name the section plus an addend, and the early return lies ahead of their targets.
// build: gcc -O2 -g -fPIC -falign-functions=1 -fno-reorder-blocks
// build: gcc -O2 -g -fno-pic -no-pie -falign-functions=1 -fno-reorder-blocks
// build: gcc -O2 -g -m32 -fPIC -falign-functions=1
// build: clang-22 -O2 -g -fPIC -falign-functions=1
// build: clang-22 -O2 -g -fPIC -mcmodel=large
// pad: leaf
__attribute__((noinline)) int leaf(int x) { return x; }

volatile int sink;

__attribute__((noinline)) int pick(int k, int x) {
    if (__builtin_expect(k < 0, 1)) return k;
    switch (k) {
    case 0: sink = 1; return x + 1;
    case 1: sink = 2; return x * 7;
    case 2: sink = 3; return x ^ 5;
    case 3: sink = 5; return x - 9;
    case 4: sink = 8; return x << 3;
    case 5: sink = 13; return x / 3;
    default: __builtin_unreachable();
    }
}

int main(void) {
    static const int want[] = {-1, 13, 84, 9, 3, 96, 4};
    for (volatile int k = -1; k < 6; k++)
        if (pick(k, leaf(12)) != want[k + 1]) return 1;
    return 0;
}
