#include <map>

#include "floats.h"

namespace heurcache::test {
namespace {

constexpr double kEps = 0.01;

// Sums over each set of elements that are normalised together, which `set_of` names.
template <class SetOf>
struct Sums {
  struct Totals {
    double count, values, squares, powers;
  };

  Sums(const Array& x, SetOf set_of) : x(x), set_of(set_of) {
    for (Index i = 0; i < x.size(); ++i) {
      Totals& t = totals[set_of(x.index(i))];
      const double value = x.get(i);
      t = {t.count + 1, t.values + value, t.squares + value * value, t.powers + std::exp(value)};
    }
  }

  double softmax(const Indices& at) const { return std::exp(x(at)) / totals.at(set_of(at)).powers; }

  double normalised(const Indices& at, const OptionalArray& weight,
                    const OptionalArray& bias) const {
    const Totals& t = totals.at(set_of(at));
    const double mean = t.values / t.count,
                 spread = std::sqrt(t.squares / t.count - mean * mean + kEps);
    return (x(at) - mean) / spread * (weight ? (*weight)(at) : 1) + (bias ? (*bias)(at) : 0);
  }

  const Array& x;
  SetOf set_of;
  std::map<Indices, Totals> totals;
};

void check_lines() {
  for (int i = 0; i < 80; ++i) {
    const Indices shape = pick<Indices>(
        {{up_to(5000)}, {up_to(70), up_to(90)}, {up_to(2), up_to(70), up_to(6), up_to(20)}});
    const Index axis = up_to(shape.size()) - 1;
    const Array x(shape);
    const OptionalArray weight = perhaps(shape, ~(1u << axis)),
                        bias = perhaps(shape, ~(1u << axis));
    const Sums sums(x, [&](Indices at) { return at[axis] = 0, at; });
    check_formula("softmax", {&x}, shape, {attribute("axis", {axis})}, 1e-6,
                  [&](const Indices& at) { return sums.softmax(at); });
    check_formula("layer_norm", {&x, present(weight), present(bias)}, shape,
                  {attribute("axis", {axis}), real_attribute("eps", kEps)}, 1e-5,
                  [&](const Indices& at) { return sums.normalised(at, weight, bias); });
  }
}

void check_groups() {
  for (int i = 0; i < 80; ++i) {
    const Index groups = up_to(6), members = up_to(12);
    const Indices shape{up_to(2), groups * members, up_to(12), up_to(20)};
    const Array x(shape);
    const OptionalArray weight = perhaps(shape, 0b1101), bias = perhaps(shape, 0b1101);
    const Sums sums(x, [&](const Indices& at) { return Indices{at[0], at[1] / members}; });
    const Activation activation = any_activation();
    check_formula("group_norm", {&x, present(weight), present(bias)}, shape,
                  {attribute("groups", {groups}), real_attribute("eps", kEps),
                   attribute("activation", {Index(activation)}), real_attribute("slope", kSlope)},
                  1e-5, [&](const Indices& at) {
                    return activated(sums.normalised(at, weight, bias), activation);
                  });
  }
}

const Test lines("softmax and layer_norm", check_lines), groups("group_norm", check_groups);

}  // namespace
}  // namespace heurcache::test
