// Call-site tables and landing pads hold offsets with no relocations, behind an early return.
// build: g++ -O2 -g -falign-functions=1
// build: g++ -O2 -g -gz -fno-reorder-blocks-and-partition -fno-reorder-blocks -ffunction-sections
// build: g++ -O2 -g -m32 -fno-pic -no-pie -falign-functions=1
// build: clang++-22 -O2 -g -gz=zstd
// build: clang++-22 -O2 -g -fuse-ld=lld -Wa,--crel,--allow-experimental-crel
// pad: leaf
#include <stdexcept>

extern "C" __attribute__((noinline)) int leaf(int x) { return x; }

static volatile int destroyed;
struct Guard {
    ~Guard() { destroyed = destroyed + 1; }
};

__attribute__((noinline)) void raise(int kind) {
    if (kind == 1) throw std::out_of_range("range");
    if (kind == 2) throw 42;
}

__attribute__((noinline)) void guarded(int kind, int *caught) {
    if (__builtin_expect(kind == 0, 1)) return;
    try {
        Guard guard;
        raise(kind);
    } catch (const std::logic_error &) {
        *caught += 1;
    } catch (int value) {
        *caught += value;
    }
}

int main() {
    int caught = 0;
    for (volatile int kind = 0; kind < 4; kind = kind + 1) guarded(leaf(kind), &caught);
    return caught != 43 || destroyed != 3;
}
