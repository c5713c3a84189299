/* Twenty loops with branches, and a harness that times them as they run in a program. `tools/mca-loops` holds padfn's
   predictions against it. The data fit in the L1 cache, and each branch nearly always goes one way. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <x86intrin.h>

#define LOOP __attribute__((noipa)) long
enum { SHORT = 300, LONG = 900, SIZE = 1024 };

struct node { struct node *next; int key, value; };
struct item { int kind, count; float price; int flags; };

int a[SIZE], b[SIZE], out[SIZE], counts[256], rare;
unsigned table[256];
unsigned char text[SIZE], copy[SIZE];
float x[SIZE], y[SIZE];
double d[SIZE];
struct node nodes[SIZE];
struct item items[SIZE];

__attribute__((noipa, cold)) void complain(void) { rare++; }

LOOP find(long n) {
    for (long i = 0; i < n; i++)
        if (a[i] == -1) return i;
    return -1;
}

LOOP compare(long n) {
    for (long i = 0; i < n; i++)
        if (text[i] != copy[i]) return text[i] - copy[i];
    return 0;
}

LOOP checked_sum(long n) {
    int sum = 0;
    for (long i = 0; i < n; i++)
        if (__builtin_add_overflow(sum, a[i], &sum)) return -1;
    return sum;
}

LOOP is_sorted(long n) {
    for (long i = 0; i < n; i++)
        if (a[i] > a[i + 1]) return 0;
    return 1;
}

LOOP filter(long n) {
    long kept = 0;
    for (long i = 0; i < n; i++)
        if (a[i] > 0) out[kept++] = a[i];
    return kept;
}

LOOP hash_string(long n) {
    uint32_t hash = 2166136261u;
    for (long i = 0; i < n && text[i]; i++) hash = (hash ^ text[i]) * 16777619u;
    return hash;
}

LOOP crc(long n) {
    unsigned sum = ~0u;
    for (long i = 0; i < n; i++) {
        if (!text[i]) break;
        sum = table[(sum ^ text[i]) & 255] ^ sum >> 8;
    }
    return sum;
}

LOOP adler(long n) {
    unsigned low = 1, high = 0;
    for (long i = 0; i < n; i++) {
        low += text[i];
        if (low >= 1u << 30) { low %= 65521; complain(); }
        high += low;
    }
    return high << 16 | low;
}

LOOP list_search(long n) {
    for (struct node *at = nodes; at && n--; at = at->next)
        if (at->key < 0) return at->value;
    return 0;
}

LOOP histogram(long n) {
    for (long i = 0; i < n; i++)
        if (a[i] >= 0) counts[a[i] & 255]++;
    return counts[0];
}

LOOP upper_case(long n) {
    unsigned char *to = (unsigned char *)out;
    for (long i = 0; i < n; i++) {
        unsigned char letter = text[i];
        if (letter >= 128) return -1;
        to[i] = letter >= 'a' && letter <= 'z' ? letter - 32 : letter;
    }
    return 0;
}

LOOP escape(long n) {
    unsigned char *to = (unsigned char *)out;
    for (long i = 0; i < n; i++) {
        if (text[i] == '"' || text[i] == '\\') *to++ = '\\';
        *to++ = text[i];
    }
    return to - (unsigned char *)out;
}

LOOP parse_number(long n) {
    unsigned long value = 0;
    for (long i = 0; i < n; i++) {
        unsigned digit = text[i] - 'a';
        if (digit > 25) break;
        value = value * 26 + digit;
    }
    return value;
}

LOOP count_lines(long n) {
    long lines = 0;
    for (long i = 0; i < n; i++)
        if (text[i] == '\n') out[lines++] = i;
    return lines;
}

LOOP dot_positive(long n) {
    float sum = 0;
    for (long i = 0; i < n; i++)
        if (x[i] > 0) sum += x[i] * y[i];
    return sum;
}

LOOP horner(long n) {
    double sum = 0;
    for (long i = 0; i < n; i++) {
        sum = sum * 0.5 + d[i];
        if (sum > 1e300) break;
    }
    return sum;
}

LOOP normalise(long n) {
    float *to = (float *)out;
    for (long i = 0; i < n; i++)
        if (y[i] != 0) to[i] = x[i] / y[i];
    return 0;
}

LOOP invoice(long n) {
    long total = 0;
    for (long i = 0; i < n; i++) {
        if (items[i].flags & 1) continue;
        if (items[i].kind == 3) total -= items[i].count;
        else total += items[i].count * (long)items[i].price;
    }
    return total;
}

LOOP remainders(long n) {
    long sum = 0;
    for (long i = 0; i < n; i++)
        if (b[i]) sum += a[i] % b[i];
    return sum;
}

LOOP random_walk(long n) {
    uint64_t state = 88172645463325252u;
    for (long i = 0; i < n; i++) {
        state ^= state << 13, state ^= state >> 7, state ^= state << 17;
        if (!(state & 0xffffff)) out[i] = 1;
    }
    return state;
}

#define ENTRY(name) {#name, name}
static const struct { const char *name; long (*run)(long); } loops[] = {
    ENTRY(find), ENTRY(compare), ENTRY(checked_sum), ENTRY(is_sorted), ENTRY(filter), ENTRY(hash_string), ENTRY(crc),
    ENTRY(adler), ENTRY(list_search), ENTRY(histogram), ENTRY(upper_case), ENTRY(escape), ENTRY(parse_number),
    ENTRY(count_lines), ENTRY(dot_positive), ENTRY(horner), ENTRY(normalise), ENTRY(invoice), ENTRY(remainders),
    ENTRY(random_walk),
};
enum { LOOPS = sizeof loops / sizeof *loops, ROUNDS = 40000, QUIET = 31, CHAIN = 100 };

/* 100 cycles a trip. */
LOOP chain(long n) {
    long value = 1;
    while (n--) __asm__ volatile(".rept 100; add %0, %0; .endr" : "+r"(value));
    return value;
}

/* It is slower while another thread shares the core. */
LOOP probe(long n) {
    while (n--) __asm__ volatile(".rept 119; nopl (%rax); .endr");
    return 0;
}

/* Its chains overlap less while another thread, even a stalled one, has half of the reorder buffer. */
LOOP window(long n) {
    while (n--) __asm__ volatile("xorps %%xmm0, %%xmm0; .rept 8; sqrtsd %%xmm0, %%xmm0; .endr; .rept 170; nopl (%%rax); .endr" ::: "xmm0");
    return 0;
}

static double ticks(long (*run)(long), long n) {
    _mm_lfence();
    uint64_t start = __rdtsc();
    _mm_lfence();
    run(n);
    _mm_lfence();
    return __rdtsc() - start;
}

struct round { double load, cycles; };
static int by_load(const void *l, const void *r) { double gap = ((struct round *)l)->load - ((struct round *)r)->load; return (gap > 0) - (gap < 0); }
static int by_cycles(const void *l, const void *r) { double gap = ((struct round *)l)->cycles - ((struct round *)r)->cycles; return (gap > 0) - (gap < 0); }

/* With an argument, it only runs each loop that many times, to be profiled. */
int main(int argc, char **argv) {
    static struct round rounds[LOOPS][ROUNDS];
    for (int i = 0; i < SIZE; i++) {
        a[i] = 1 + 7 * i, b[i] = 3 + i % 11, x[i] = 1 + i % 5, y[i] = 2 + i % 3, d[i] = i % 9;
        text[i] = copy[i] = 'a' + i * 5 % 26, table[i & 255] = i * 2654435761u;
        nodes[i] = (struct node){nodes + (i + 1) % SIZE, i, i};
        items[i] = (struct item){1, i % 7, 2.5f, 0};
    }
    if (argc > 1) {
        for (int nth = 0; nth < LOOPS; nth++)
            for (int left = atoi(argv[1]); left > 0; left--) loops[nth].run(LONG);
        return 0;
    }
    for (int round = 0; round < ROUNDS; round++)
        for (int nth = 0; nth < LOOPS; nth++) {
            loops[nth].run(LONG);
            double load = ticks(probe, 32), gap = -ticks(loops[nth].run, SHORT);
            load += ticks(probe, 32), gap += ticks(loops[nth].run, LONG), load += ticks(probe, 32);
            load += ticks(window, 16);
            double cycle = (ticks(chain, 22) - ticks(chain, 2)) / (20 * CHAIN);
            rounds[nth][round] = (struct round){load, gap / cycle / (LONG - SHORT)};
        }
    for (int nth = 0; nth < LOOPS; nth++) {
        qsort(rounds[nth], ROUNDS, sizeof(struct round), by_load);
        qsort(rounds[nth], QUIET, sizeof(struct round), by_cycles);
        printf("%s %.2f\n", loops[nth].name, rounds[nth][QUIET / 2].cycles);
    }
}
