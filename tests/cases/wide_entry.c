// A hot patch needs a first instruction of two bytes, so the NOP ahead of a bare `ret` is no padding.
// build: clang-22 -O2 -fms-hotpatch
// flags: --passes unpad
__attribute__((noinline)) void empty(void) {}

int main(void) {
    unsigned char *volatile entry = (void *)empty;
    return *entry == 0xc3;
}
