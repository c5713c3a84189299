// `__morestack` takes the function's body to start one byte behind its return address.
// build: gcc -O2 -g -fsplit-stack -falign-functions=1
// pad: leaf
// check: ar x $(gcc -print-libgcc-file-name) morestack.o; padfn --strict morestack.o -o runtime.o
__attribute__((noinline)) int leaf(int x) { return x; }

__attribute__((noinline)) int deep(int n) {
    volatile char room[4096];
    room[0] = 1;
    return n ? deep(leaf(n - 1)) + room[0] : 0;
}

int main(void) { return deep(5000) != 5000; }
