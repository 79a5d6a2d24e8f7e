#include "floats.h"

namespace heurcache::test {
namespace {

void check_elementwise() {
  for (int i = 0; i < 150; ++i) {
    const Indices shape = pick<Indices>(
        {{up_to(5000)}, {up_to(90), up_to(90)}, {up_to(2), up_to(70), up_to(12), up_to(20)}});
    const auto axes = [&] { return unsigned(one_in(2) ? 0 : up_to(15)); };
    const Array a(shape, one_in(4) ? axes() : 0);
    const OptionalArray b = perhaps(shape, axes()), c = perhaps(shape, axes());
    const Index operation = pick<Index>({0, 1, 2, 4, 5});  // Quotients would need a relative bound.
    const Activation activation = any_activation();
    check_formula("elementwise", {&a, present(b), present(c)}, shape,
                  {attribute("operation", {operation}),
                   attribute("activation", {Index(activation)}), real_attribute("slope", kSlope)},
                  2e-6, [&](const Indices& at) {
                    const double x = a(at), y = b ? (*b)(at) : 0;
                    const double results[] = {x * y, x + y,          x - y,
                                              x / y, std::max(x, y), std::min(x, y)};
                    return activated((b ? results[operation] : x) + (c ? (*c)(at) : 0), activation);
                  });
  }
}

const Test registered("elementwise", check_elementwise);

}  // namespace
}  // namespace heurcache::test
