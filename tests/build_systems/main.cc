#include <cstdio>

extern "C" int twice(int);

__attribute__((noinline)) int successor(int number) { return number + 1; }

int main(int count, char **) { std::printf("%d\n", twice(successor(count + 19))); }
