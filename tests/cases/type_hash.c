// An indirect call compares the bytes just ahead of its target with the hash of a type.
// build: clang-22 -O2 -fsanitize=kcfi
// build: clang-22 -O2 -fsanitize=function -fsanitize-trap=function -falign-functions=1
// pad: same next
int same(int x) { return x; }
int next(int x) { return x + 1; }
int (*volatile table[])(int) = {same, next};

int main(void) { return table[0](table[1](2)) != 3; }
