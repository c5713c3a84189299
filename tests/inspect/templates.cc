// Instantiations that are optimised in different ways, with names that use much of the mangling grammar.
#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <memory>
#include <ranges>
#include <string>
#include <tuple>
#include <variant>
#include <vector>

template <class T, int Scale> [[gnu::noinline]] T weigh(const T *items, int n) {
  T sum = 0;
  for (int i = 0; i < n; i++) sum += items[i] * Scale;
  return sum;
}

template <class T> concept Small = sizeof(T) <= 8 && requires(T t) { t + t; };
template <Small T> auto twice(T t) -> decltype(t + t * 2) { return t + t; }
template <class... T> auto total(T... t) -> decltype((t + ...)) { return (t + ...); }
template <class T, std::size_t N> T first(T (&items)[N]) { return items[0]; }
template <auto Value> int constant() { return sizeof Value; }

struct Node {
  int key;
  int get(int) const & noexcept { return key; }
  template <class T> operator T *() { return nullptr; }
  operator std::string() const { return "node"; }
};
enum class Side { left, right };

double run(std::vector<int> &ints, std::vector<double> &reals, short *shorts, Node node, int (*(*)(int))[3]) {
  std::sort(ints.begin(), ints.end(), [](int a, int b) { return a > b; });
  std::ranges::sort(reals, [](auto &a, auto &b) { return a < b; });
  std::map<std::string, std::unique_ptr<int[]>> named;
  named[node];
  std::variant<int, double> either = 1.5;
  std::function<int(int)> bound = std::bind(&Node::get, node, std::placeholders::_1);
  int few[3] = {}, *none = node;
  double sum = std::visit([](auto x) -> double { return x; }, either) + bound(*none) + first(few) + twice(1) + total(1, 2.0);
  sum += std::apply([]<class... T>(T... parts) { return total(parts...); }, std::tuple(1, 2L));
  sum += constant<-2L>() + constant<'a'>() + constant<Side::right>() + constant<1.5>() + constant<&Node::key>();
  return sum + weigh<int, 3>(ints.data(), 9) + weigh<double, 2>(reals.data(), 9) + weigh<short, 5>(shorts, 9);
}
