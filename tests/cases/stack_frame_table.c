// SFrame holds lengths in a format that padfn does not rewrite, so the code that it describes stays as it is.
// build: gcc -O2 -Wa,--gsframe
// leave: unknown-section leaf
// check: cmp plain.o padded.o
__attribute__((noinline)) int leaf(int x) { return x; }

int main(int count, char **words) { return leaf(count) != 1; }
