// Calls each function of frames.S on each path. Zero means that all gave the right results.
int framed(void), early(int), into_epilog(int), in_prolog(int);

static inline __attribute__((always_inline)) int call_all(void) {
    early(0);
    into_epilog(0);
    in_prolog(0);
    return framed() != 5 || early(3) != 9 || into_epilog(2) != 4 || in_prolog(4) != 16;
}
