// For debuggers, profilers and tracers: a deep stack, a hot loop, and a static probe.
#include <stdlib.h>

volatile long sink;

#define APART __attribute__((noinline))

APART void probed(long x) {
    // The note that <sys/sdt.h> makes: the NOP, a base, a semaphore, the provider, the name and the arguments.
    __asm__ volatile("1: nop\n"
                     ".pushsection .note.stapsdt, \"\", @note; .balign 4\n"
                     ".long 8, 3f - 2f, 3; .asciz \"stapsdt\"\n"
                     "2: .quad 1b, probe_base, 0; .asciz \"app\", \"here\", \"-8@%0\"; 3: .balign 4\n"
                     ".popsection\n"
                     ".pushsection .stapsdt.base, \"a\"; probe_base: .byte 0; .popsection" ::"r"(x));
    sink = x;
}

APART long spin(long rounds) {
    long sum = 0;
    for (long n = 0; n < rounds; n++) {
        if (n % 3 == 0) sum += sink;
        else if (n % 5 == 0) sink = sum;
        else sum ^= n;
    }
    return sum;
}

APART long middle(long rounds) {
    if (rounds > 1) probed(rounds);
    long sum = spin(rounds);
    if (sum == 1) probed(sum);
    return sink = sum + rounds;
}

long (*volatile pointer)(long) = middle;

APART long outer(long rounds) { return sink = pointer(rounds) + rounds; }

int main(int count, char **words) {
    outer(count > 1 ? atol(words[1]) : 41);
    return 0;
}
