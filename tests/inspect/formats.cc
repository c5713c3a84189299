// For every format. It needs no library, and each function's line is part of the tests.
thread_local int mine;
int global[9];

namespace geo {
[[gnu::noinline]] int zero() { return 0; }
}

extern "C" [[gnu::noinline]] int both(int i) { return mine * global[i]; }

int main(int count, char **) { return both(count) + geo::zero(); }
