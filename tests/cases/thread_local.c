// The linker matches TLS sequences byte for byte, redundant prefixes included.
// build: gcc -O2 -g3 -fPIC -falign-functions=1 -fno-reorder-blocks
// build: gcc -O2 -gdwarf-4 -gsplit-dwarf -fPIC -mtls-dialect=gnu2 -falign-functions=1
// build: gcc -O2 -g -gsplit-dwarf -fPIC -mtls-dialect=gnu2 -falign-functions=1 -fuse-ld=mold
// build: clang-22 -O2 -g -fPIC -fno-plt -fuse-ld=lld
// build: gcc -O2 -g -fPIC -fcf-protection=full -fuse-ld=mold
// pad: leaf
__thread int counter = 5;

__attribute__((noinline)) int leaf(int x) { return x; }

__attribute__((noinline)) void bump(int by) {
    if (__builtin_expect(by == 0, 1)) return;
    counter += by;
}

int main(void) {
    bump(leaf(0));
    bump(leaf(3));
    return counter != 8;
}
