// Early exits, inlined calls and exceptions, with no headers, so that it builds for MSVC's targets too.
extern "C" {
volatile int sink;
[[gnu::noinline]] void use(int value) { sink = value * sink; }
}

static inline int inner(int value) {
    use(value);
    return value * 3;
}

static inline int outer(int value) {
    if (value > 100) use(inner(value));
    return inner(value + 1) + 2;
}

extern "C" [[gnu::noinline]] int identity(int value) { return value; }

extern "C" [[gnu::noinline]] void guarded(int *pointer) {
    if (__builtin_expect(pointer != nullptr, 0)) {
        int local = outer(*pointer);
        *pointer = outer(local);
    }
}

extern "C" [[gnu::noinline]] int chooses(int which, int value) {
    switch (which) {
    case 0: return value;
    case 1: return outer(value);
    case 2: return inner(value) + 5;
    case 3: return 9;
    case 4: return value / 7;
    default: return 0;
    }
}

#ifdef __cpp_exceptions
void may_throw(int);
struct Guard {
    ~Guard() { use(1); }
};
extern "C" int catches(int value) {
    if (!value) return 0;
    try {
        Guard guard;
        may_throw(value);
    } catch (int thrown) {
        return thrown;
    }
    return 1;
}
#endif

extern "C" int start() {
    int value = identity(2);
    guarded(&value);
    return chooses(sink, value);
}
