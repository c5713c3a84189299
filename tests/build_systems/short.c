__attribute__((noinline)) int twice(int number) { return 2 * number; }
