// Unwinds in every way that a program can, and prints what it sees. It is C++14, for the exception specification.
// Standard error tells whether the code that ran was moved code.
#include <alloca.h>
#include <execinfo.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include <unwind.h>

#include <exception>
#include <initializer_list>
#include <stdexcept>

#define APART extern "C" __attribute__((noinline, visibility("hidden")))

static volatile long sink;

struct Guard {
    const char *name;
    ~Guard() { printf("left %s\n", name); }
};

APART void fail(int kind) {
    if (kind == 1) throw std::out_of_range("range");
    if (kind == 2) throw 42;
    if (kind == 3) throw 2.5;
    if (kind == 4) throw "text";
}

APART void filter(int kind) {
    Guard outer{"outer"};
    try {
        Guard inner{"inner"};
        if (kind % 2) fail(kind);
        Guard late{"late"};
        fail(kind);
    } catch (const std::logic_error &error) {
        printf("caught %s\n", error.what());
    } catch (int value) {
        printf("passed on %d\n", value);
        throw;
    }
}

APART void specified(int kind) throw(int, double) { filter(kind); }

APART void catches() {
    std::set_unexpected([] { throw -1; });
    for (volatile int kind = 0; kind < 5; kind = kind + 1) {
        try {
            specified(kind);
        } catch (int value) {
            printf("caught %d\n", value);
        } catch (...) {
            puts("caught another");
        }
    }
}

// GCC gives this call no call-site entry, so the exception must not reach the handler below.
APART void promises(int kind) noexcept {
    fail(kind);
    sink = kind;
}

APART void terminates() {
    fflush(stdout);
    if (fork() == 0) {
        std::set_terminate([] { _exit(7); });
        try {
            void (*volatile call)(int) = promises;
            call(2);
        } catch (...) {
        }
        _exit(0);
    }
    int status;
    wait(&status);
    printf("ended with %d\n", WEXITSTATUS(status));
}

APART void takes_ten(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j) {
    sink = a + b + c + d + e + f + g + h + i + j;
    fail(a % 3);
}

APART long stack_depth() { return (long)__builtin_frame_address(0); }

// The unwinder has to pop the arguments. If it does not, the stack grows with each round.
APART void pushes_arguments(int rounds) {
    sink = (long)alloca(rounds);
    long first = stack_depth(), caught = 0;
    for (long n = 0; n < rounds; n++) {
        try {
            if (n & 4) takes_ten(n, n, n, n, n, n, n, n, n, sink);
            else fail(n % 3);
        } catch (...) {
            caught++;
        }
        sink = n;
    }
    printf("caught %ld, and the stack grew by %ld\n", caught, first - stack_depth());
}

APART void *waits(void *) {
    Guard guard{"thread"};
    try {
        for (;;) pause();
    } catch (...) {
        puts("cancelled");
        throw;
    }
}

APART void cancels() {
    pthread_t thread;
    void *result;
    pthread_create(&thread, nullptr, waits, nullptr);
    pthread_cancel(thread);
    pthread_join(thread, &result);
    printf("joined %d\n", result == PTHREAD_CANCELED);
}

APART int traces(int depth) {
    void *frames[64];
    int count = depth ? traces(depth - 1) : backtrace(frames, 64);
    sink = count;
    return count;
}

// These are single-stepped: several epilogues, saves on one path only, a realigned stack, and saved vector registers.
APART __attribute__((noipa)) long leaf(long x) { return sink = x + 1; }

APART long branches(long x) {
    if (x < 2) return x;
    long a = leaf(x), b = leaf(a), c = leaf(b);
    switch (x % 6) {
    case 0: return a + leaf(b) * c;
    case 1: return leaf(a + b + c);
    case 2: return branches(x - 1) + a * b;
    case 3: a += leaf(c); break;
    case 4: b -= leaf(a); break;
    }
    return a ^ b ^ c ^ x;
}

APART long realigns(long x) {
    alignas(128) volatile long wide[4] = {x};
    volatile char *bytes = (char *)alloca(x + 1);
    for (long n = 0; n < x; n++) bytes[n] = n % 3 ? branches(n) : wide[0];
    return x > 3 ? bytes[2] + wide[0] : leaf(x);
}

// clang's own rows are wrong while it saves them.
#ifdef __clang__
#define ms_abi sysv_abi
#endif
APART __attribute__((ms_abi)) long saves_vectors(long x) {
    long (*volatile call)(long) = realigns;
    return x % 2 ? call(x) + x : x;
}

APART void stepped() {
    for (volatile long x = 0; x < 12; x = x + 1) sink = saves_vectors(x) + branches(x);
}

// Calls `stepped` with the trap flag set, and with its own number in each register that a callee has to keep.
extern "C" {
__attribute__((visibility("hidden"))) void step_through();
__attribute__((visibility("hidden"))) _Unwind_Word anchor;
}
asm(R"(.pushsection .text
    .type step_through, @function
step_through:
    .cfi_startproc
    .irp register, rbx, rbp, r12, r13, r14, r15, rax
    push %\register
    .cfi_adjust_cfa_offset 8
    .cfi_rel_offset \register, 0
    .endr
    mov $3, %ebx; mov $6, %ebp; mov $12, %r12d; mov $13, %r13d; mov $14, %r14d; mov $15, %r15d
    mov %rsp, anchor(%rip)
    call toggle_trap_flag
    call stepped
    call toggle_trap_flag
    .irp register, rax, r15, r14, r13, r12, rbp, rbx
    pop %\register
    .cfi_adjust_cfa_offset -8
    .endr
    ret
    .cfi_endproc
    .size step_through, . - step_through
    .type toggle_trap_flag, @function
toggle_trap_flag:
    .cfi_startproc
    pushf; .cfi_adjust_cfa_offset 8
    xorw $0x100, (%rsp)
    popf; .cfi_adjust_cfa_offset -8
    ret
    .cfi_endproc
    .size toggle_trap_flag, . - toggle_trap_flag
    .popsection)");

static long steps, lost, moved_steps;

static _Unwind_Reason_Code look_for_anchor(_Unwind_Context *context, void *found) {
    if (_Unwind_GetCFA(context) != anchor) return _URC_NO_REASON;
    bool is_right = true;
    for (unsigned number : {3, 6, 12, 13, 14, 15}) is_right &= _Unwind_GetGR(context, number) == number;
    *(bool *)found = is_right;
    return _URC_END_OF_STACK;
}

static void on_step(int, siginfo_t *step, void *) {
    bool found = false;
    _Unwind_Backtrace(look_for_anchor, &found);
    steps++;
    lost += !found;
    // New code lies above all old data.
    moved_steps += step->si_addr > (void *)&sink;
}

void run_all() {
    volatile int rounds = 30;
    catches();
    terminates();
    pushes_arguments(rounds);
    cancels();
    printf("%d frames\n", traces(5));

    struct sigaction action = {};
    action.sa_sigaction = on_step;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGTRAP, &action, nullptr);
    if (!getenv("NO_STEPS")) step_through();
    printf("lost at %ld steps\n", lost);
    fprintf(stderr, steps > 1000 && moved_steps > steps * 9 / 10 ? "moved\n" : "in place\n");
}
