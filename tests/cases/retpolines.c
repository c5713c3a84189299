// A retpoline calls into its own middle, and returns to an address that it has replaced.
// build: gcc -O2 -g -mindirect-branch=thunk -fcf-protection=none -falign-functions=1
// build: gcc -O2 -g -mindirect-branch=thunk-inline -fcf-protection=none -falign-functions=1
// build: clang-22 -O2 -g -mretpoline
// pad: leaf
int leaf(int x) { return x; }
int (*volatile pointer)(int) = leaf;

__attribute__((noinline)) int through(int x) { return x ? pointer(x) : x; }

int main(void) { return through(pointer(3)) != 3; }
