// queue.o is this file, compiled in this folder with GCC 12 for x86-64 Linux:
//     gcc -O2 -g -fdebug-prefix-map="$PWD"=. -c queue.c
struct queue {
    int count;
    int items[64];
};

// One load and a return: on Atom, the return stalls.
int queue_count(const struct queue *queue) {
    return queue->count;
}

// Long enough, but for the early exit.
void queue_clear(struct queue *queue) {
    if (__builtin_expect(!queue, 1))
        return;
    while (queue->count > 0)
        queue->items[--queue->count] = -1;
}

// Long enough on every path.
int queue_mean(const struct queue *queue) {
    int sum = 0;
    for (int i = 0; i < queue->count; i++)
        sum += queue->items[i];
    return sum / (queue->count + 1);
}
