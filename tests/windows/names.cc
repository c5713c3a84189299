// Declarations whose symbols take each turn of Microsoft's mangling. It is compiled, and never run.
namespace geo {
struct Point { int x, y; };
union Either { int whole; float real; };
enum class Side { left, right };
template <class... T> struct List {};
template <class T, int N> struct Row { T items[N]; static T shared; Row() {} ~Row() {} template <class U> Row(U) {} };
template <class T, int N> T Row<T, N>::shared;

struct Shape {
  virtual ~Shape() {}
  virtual int area() const { return 0; }
  virtual Shape *copy() { return this; }
  static int count(char, wchar_t, bool) { return 0; }
  operator Point() const && { return {}; }
  template <class T> operator T *() volatile & { return nullptr; }
  Shape &operator<<=(unsigned long long) { return *this; }
  int operator()(float, double, long double, ...) { return 0; }
  void *operator new[](decltype(sizeof 0) size) noexcept { return (void *)size; }
  int sides;
};
struct Named { virtual const char *name() { return "named"; } virtual ~Named() {} };
struct Square : Shape, Named { const char *name() override { return "square"; } };
struct Solid : virtual Shape { Solid() {} int area() const override { return 1; } };
namespace { int hidden() { return 0; } }
void choose(Side, Either) {}
}
using namespace geo;

int start();
int begun = start();
const char *const *volatile words;
int (*grid)[3][4];
int Shape::*member;
int (Shape::*method)() const;
Row<Row<Point, 2>, 17> rows;
long operator""_m(unsigned long long) { return 0; }

void pointers(const int *, int *const, const volatile char *const *, Point &, Point &&, const Point &, const Point &) {}
void callbacks(void (*)(int, Point), int (&)(void (*)(int, Point)) noexcept, int (Shape::*)() const, int Shape::*) {}
int (*chooser(short, unsigned char, signed char, char16_t, char32_t, char8_t, decltype(nullptr)))(long) { return 0; }
const Point constant(int (&)[5], const int (*)[2]) { return {}; }
template <auto Value> int value() { return 0; }
template <int *Where, int &Which, int Negative> int places() { return 0; }
template <template <class...> class Holder, class... T> auto hold(T...) { return Holder<T...>(); }

int all() {
  static Square square;
  thread_local Solid solid;
  auto lambda = [](auto x) { static int calls = start(); return calls + x; };
  Shape shape;
  method = &Shape::area;
  shape <<= shape(1, 2, 3) + Shape::count(0, 0, 0) + hidden() + Point(Shape()).x + !shape.operator int *();
  new Shape[2], Row<char, 1>(1.0), hold<List>(), hold<List>(1, shape.copy(), List<int[3], const int, int(char)>());
  try { throw Point(); } catch (Point &) {}
  return lambda(1) + value<1>() + value<&begun>() + value<&Shape::area>() + value<&Square::name>() +
         places<&begun, begun, -40>() + Row<int, 3>::shared + (dynamic_cast<Named *>(shape.copy()) != nullptr);
}
