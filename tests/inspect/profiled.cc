// Functions whose names demanglers spell in different ways. Each runs long enough to be sampled.
#include <type_traits>

#define APART __attribute__((noipa))
#define BUSY for (volatile int i = 0; i < 10000000; i = i + 1) {}

template <class T> APART auto deduced(T *p) -> decltype(*p + 1) { BUSY return *p; }
template <int N> APART auto compared() -> std::enable_if_t<(N > 2), int> { BUSY return 1; }
template <class T> APART int (*picked(T))(char) { BUSY return nullptr; }
[[gnu::abi_tag("tag")]] APART void tagged() { BUSY }
extern "C" APART void add() { BUSY }
__attribute__((noinline)) static int cloned(int a, int b) { BUSY return a + b; }

namespace {
struct Hidden { APART void operator<(int) { BUSY } };
template <class T> APART int hidden(T) { BUSY return 1; }
}

struct Box {
    APART Box() { BUSY }
    APART ~Box() { BUSY }
    struct { APART void inner() { BUSY } } unnamed;
    APART void visit() const { BUSY [](int) APART { BUSY }(1); }
};
struct Number { APART operator unsigned long() { BUSY return 1; } };
template <class T> APART void operator<<(Box &, T) { BUSY }

template <class T> APART int outer(T value) {
    struct Local { static APART int inner() { BUSY return 1; } };
    BUSY
    return Local::inner() + [](auto it) APART { BUSY return it; }(value);
}

int main(int count, char **) {
    [](int *) APART { BUSY }(&count);
    [](int *) APART { BUSY }(&count);
    deduced(&count), compared<3>(), picked(1), tagged(), add(), Hidden() < 1, hidden(1), outer(1);
    Box box;
    box.unnamed.inner(), box.visit(), box << 1;
    return cloned(count, 7) + Number() - 9;
}
