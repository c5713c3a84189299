// Calls `work` a known number of times in the way that its first argument names, and then ends as the second says.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CALLS = 200000, WORKERS = 4 };
static volatile int sink;

__attribute__((noipa)) void work(int number) { sink = number; }
__attribute__((noipa)) void early(void) { sink = 1; }
__attribute__((noipa)) void never(void) { sink = write(1, "never\n", 6); }

static void *worker(void *unused) {
    for (int i = 0; i < CALLS; i++) work(i);
    return unused;
}

// A resolver runs before any initializer.
static void (*resolve(void))(int) { return early(), work; }
void chosen(int) __attribute__((ifunc("resolve")));

int main(int argc, char **argv) {
    pthread_t threads[WORKERS];
    int has_threads = !strcmp(argv[1], "threads"), has_forks = !strcmp(argv[1], "forks");
    for (int i = 0; i < WORKERS; i++) {
        if (has_threads) pthread_create(&threads[i], 0, worker, 0);
        if (has_forks && !fork()) worker(0), _exit(0);
    }
    worker(0);
    for (int i = 0; i < WORKERS && has_threads; i++) pthread_join(threads[i], 0);
    while (wait(0) > 0) {}
    if (argc > 2 && !strcmp(argv[2], "crash")) __builtin_trap();
    if (argc > 2 && !strcmp(argv[2], "never")) never(), chosen(0);
    _exit(0);
}
