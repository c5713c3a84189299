// What optimised C++ is made of: virtual functions and their thunks, templates in section groups, and exceptions with
// clean-ups behind early returns. It prints what it computed and caught.
extern "C" int printf(const char *, ...);

#define APART __attribute__((noinline))

struct Named {
    virtual const char *name() const { return "unnamed"; }
    virtual ~Named() {}
};

struct Shape {
    virtual int corners() const = 0;
    virtual long area() const { return 0; }
    virtual bool is_round() const { return false; }
    virtual ~Shape() {}
};

struct Square : Shape, Named {
    long side;
    explicit Square(long side) : side(side) {}
    int corners() const override { return 4; }
    long area() const override { return side * side; }
    const char *name() const override { return "square"; }
};

struct Dot : Shape {
    int corners() const override { return 0; }
    bool is_round() const override { return true; }
};

template <class T> struct Box {
    T value;
    APART T get() const { return value; }
    APART void set(T next) { value = next; }
};

struct TooSmall { long area; };
struct TooRound {};

volatile int alive;
struct Token {
    APART Token() { alive = alive + 1; }
    APART ~Token() { alive = alive - 1; }
};

APART void inspect(const Shape &shape) {
    if (shape.is_round()) throw TooRound();
    if (shape.area() < 10) throw TooSmall{shape.area()};
}

APART void weigh(const Shape *shape, Box<long> &total) {
    if (__builtin_expect(!shape, 1)) return;
    Token outer;
    try {
        Token inner;
        inspect(*shape);
        total.set(total.get() + shape->area());
    } catch (const TooSmall &small) {
        total.set(total.get() - small.area);
    }
}

APART int survey(Shape *const *shapes, int count, Box<long> &total) {
    if (__builtin_expect(count == 0, 1)) return count;
    int rejected = 0;
    for (int i = 0; i < count; i++) {
        try {
            weigh(shapes[i], total);
        } catch (...) {
            rejected += 1 + shapes[i]->corners();
        }
    }
    return rejected;
}

int main() {
    Square large(9), small(2);
    Dot dot;
    Shape *shapes[] = {&large, nullptr, &dot, &small};
    Named *volatile named = &large;
    Box<long> total{0};
    Box<char> letter{'a'};
    letter.set(letter.get() + 1);
    int rejected = survey(shapes, 4, total) + survey(shapes, alive, total);
    printf("%s %ld %d %d %c\n", named->name(), total.get(), rejected, alive, letter.get());
}
