// A small stack machine, with what optimised C is made of: accessors, early exits, inlined calls, loops, switches,
// function pointers and a cold path. It prints a checksum of its run.
int printf(const char *, ...);
void abort(void);

#define APART __attribute__((noinline))

struct machine {
    long stack[16];
    int depth;
    unsigned flags;
    unsigned char mode;
    short step;
    double scale;
    struct machine *parent;
};

enum operation { PUSH, ADD, MULTIPLY, SWAP, NEGATE, MIX, DROP, STOP };

volatile int faults;
static struct machine root;

APART void nothing(void) {}
APART int zero(void) { return 0; }
APART int depth(const struct machine *m) { return m->depth; }
APART int mode(const struct machine *m) { return m->mode; }
APART int step(const struct machine *m) { return m->step; }
APART double scale(const struct machine *m) { return m->scale; }
APART int is_empty(const struct machine *m) { return m->depth == 0; }
APART int has_flag(const struct machine *m, unsigned flag) { return (m->flags & flag) != 0; }
APART void set_flags(struct machine *m, unsigned flags) { m->flags |= flags; }
APART void set_mode(struct machine *m, int mode) { m->mode = mode; }
APART long *slot(struct machine *m, long index) { return &m->stack[index]; }
APART struct machine *outermost(void) { return &root; }
APART int parent_depth(const struct machine *m) { return m->parent->depth; }
APART long sum(long a, long b) { return a + b; }
APART long product(long a, long b) { return a * b; }
APART long larger(long a, long b) { return a > b ? a : b; }
APART unsigned rotated(unsigned x) { return x << 5 | x >> 27; }
APART unsigned swapped(unsigned x) { return __builtin_bswap32(x); }
APART int halved(int x) { return x >> 1; }
APART int forwarded(const struct machine *m) { return depth(m); }

APART void store_if(int *to, int wanted) {
    if (wanted) *to = wanted;
}

APART __attribute__((cold)) void fault(int code) {
    faults = faults + code;
    if (faults > 100) abort();
}

static inline long pop(struct machine *m) {
    if (m->depth == 0) {
        fault(1);
        return 0;
    }
    long top = m->stack[--m->depth];
    return top;
}

static inline void push(struct machine *m, long value) {
    if (m->depth == 16) fault(2);
    else m->stack[m->depth++] = value;
}

APART unsigned checksum(const struct machine *m, unsigned seed) {
    if (__builtin_expect(!m, 1)) return seed;
    for (int i = 0; i < m->depth; i++) {
        unsigned word = m->stack[i];
        for (int round = 0; round < (int)(word & 3); round++) seed = rotated(seed) + round;
        seed ^= swapped(word);
    }
    return checksum(m->parent, seed) + 1;
}

APART int execute(struct machine *m, enum operation operation, long operand) {
    if (__builtin_expect(operand < 0, 1)) return 1;
    switch (operation) {
    case PUSH: push(m, operand); break;
    case ADD: { long right = pop(m), left = pop(m); push(m, sum(left, right)); break; }
    case MULTIPLY: { long right = pop(m), left = pop(m); push(m, product(left, right)); break; }
    case SWAP: { long right = pop(m), left = pop(m); push(m, right); push(m, left); break; }
    case NEGATE: push(m, -pop(m)); break;
    case MIX: push(m, checksum(m, operand) & 0xfff); break;
    case DROP: pop(m); break;
    case STOP: return 0;
    }
    return 1;
}

long (*volatile combiners[])(long, long) = {sum, product, larger};

int main(void) {
    static const struct { enum operation operation; long operand; } program[] = {
        {DROP, 0}, {PUSH, 7}, {PUSH, 5}, {PUSH, -1}, {SWAP, 0}, {PUSH, 3}, {ADD, 0}, {MIX, 9}, {MULTIPLY, 0},
        {NEGATE, 0}, {STOP, 0},
    };
    static struct machine inner;
    struct machine *m = &inner;
    m->parent = outermost();
    set_flags(m, 6);
    set_mode(m, halved(10));
    store_if(&m->parent->depth, zero());
    nothing();
    for (int at = 0; execute(m, program[at].operation, program[at].operand); at++) m->step++;
    long total = *slot(m, 0) + forwarded(m) + mode(m) + step(m) + is_empty(m) + has_flag(m, 2) + parent_depth(m);
    for (int nth = 0; nth < 3; nth++) total = combiners[nth](total, nth + 2);
    printf("%ld %u %d %d\n", total, checksum(m, 1), faults, (int)scale(m));
    return 0;
}
