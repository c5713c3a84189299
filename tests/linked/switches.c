// Indirect jumps as compilers write them.
#include <stdio.h>

#define KEEP __attribute__((noinline))
#define CASES(x) \
    case 0: x += 3; break; \
    case 1: x = mix(x); /* falls through */ \
    case 2: x ^= 0x55; break; \
    case 3: x = mix(x + 1) * 5; break; \
    case 4: x -= mix(7); break;

volatile unsigned salt = 9;
KEEP unsigned mix(unsigned x) { return x * 31 + salt; }
KEEP __attribute__((cold)) unsigned rare(unsigned x) { return x + salt; }

// The table's address is set ahead of the loop, and one case is cold.
KEEP unsigned hoisted(const unsigned char *ops, int count, unsigned x) {
    for (int i = 0; i < count; i++) {
        switch (ops[i]) {
            CASES(x)
        case 5: x = rare(x) + rare(i); break;
        }
    }
    return x;
}

// Neither table has a bound, and only a case of the first reaches the second.
KEEP unsigned nested(unsigned one, unsigned other, unsigned x) {
    switch (one) {
        CASES(x)
    case 5:
        switch (other) {
            CASES(x)
        case 5: return 77;
        default: __builtin_unreachable();
        }
        return x * 3;
    default: __builtin_unreachable();
    }
    return x;
}

// The mask allows more entries than the table has.
KEEP unsigned masked(unsigned key, unsigned x) {
    switch (key & 15) {
        CASES(x)
    case 6: return x / 3;
    default: __builtin_unreachable();
    }
    return x;
}

KEEP unsigned threaded(const unsigned char *ops, unsigned x) {
    static const void *const labels[] = {&&add, &&stir, &&add, &&stir, &&flip, &&flip, &&done};
    goto *labels[*ops++];
add: x += 11; goto *labels[*ops++];
stir: x = mix(x); goto *labels[*ops++];
flip: x = ~x; goto *labels[*ops++];
done: return x;
}

// A switch beside a tail call through a pointer.
KEEP unsigned forwards(unsigned key, unsigned x, unsigned (*next)(unsigned)) {
    switch (key) { CASES(x) }
    return next(x);
}

int main(void) {
    static const unsigned char ops[] = {0, 1, 2, 3, 4, 5, 3, 6};
    for (unsigned i = salt - 9; i < 36; i++) {
        unsigned x = hoisted(ops + i % 3, 5, i) + nested(i / 6, i % 6, i) + masked(i % 5, i);
        printf("%u\n", threaded(ops + i % 7, x) + forwards(i % 7, x, i & 1 ? mix : rare));
    }
    return 0;
}
