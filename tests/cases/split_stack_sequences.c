// The large model calls `__morestack` through a register or a slot. The linker matches the check at each entry.
// build: gcc -O0 -fsplit-stack -mcmodel=large
// build: gcc -Os -fsplit-stack -mcmodel=large -fPIC
// build: gcc -Os -fsplit-stack
// flags: --passes harden-sls,align-branches
// never: call[a-z]* (nop )+ret
// check: padfn plain.o -o aligned.o --passes align-branches; test $(objdump -d aligned.o | grep -A1 ">:$" | grep -cE "nop|xchg") = 0
int total;
void idle(void);

#define CALLER(n) __attribute__((noinline)) void caller##n(void) { idle(); total += n; }
CALLER(1) CALLER(2) CALLER(3) CALLER(4) CALLER(5) CALLER(6) CALLER(7) CALLER(8)

__attribute__((noinline)) int deep(int n) {
    volatile char room[4096];
    room[0] = 1;
    return n ? deep(n - 1) + room[0] : 0;
}

__attribute__((noipa)) void idle(void) {}

int main(void) {
    caller1(), caller2(), caller3(), caller4(), caller5(), caller6(), caller7(), caller8();
    return deep(5000) != 5000 || total != 36;
}
