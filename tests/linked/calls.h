// Calls each function of detours.S on each path. Zero means that all gave the right results.
int grows(int), leaves_at_return(int), retargets(int), leaves_earlier(int), *moves_a_load(void);
long long moves_a_constant(void);

static inline __attribute__((always_inline)) int call_all(void) {
    int wrong = leaves_earlier(0) != 7 || leaves_earlier(4) != 5 || *moves_a_load() != 7;
    wrong |= moves_a_constant() != 0x1122334455667788;
#ifndef CRAMPED
    retargets(0);
    wrong |= grows(1) != 2 || leaves_at_return(2) != 3 || retargets(3) != 4;
#endif
    return wrong;
}
