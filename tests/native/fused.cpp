#include "floats.h"

namespace heurcache::test {
namespace {

// A square window, with the padding that centres it.
struct Window {
  Index side, stride;

  Indices result(const Indices& x, Index filters) const {
    return {x[0], filters, (x[2] - 1) / stride + 1, (x[3] - 1) / stride + 1};
  }

  std::vector<Attribute> attributes(const char* name, Activation earlier, Activation last,
                                    Index groups) const {
    return {attribute("stride", {stride, stride}),
            attribute("pad_before", {side / 2, side / 2}),
            attribute("pad_after", {side / 2, side / 2}),
            attribute("groups", {groups}),
            attribute(name, {Index(earlier)}),
            attribute("activation", {Index(last)})};
  }

  // One result of correlating `values`, which has that shape, from `channel` on.
  double sum(const std::vector<double>& values, const Indices& shape, const Array& w, Index channel,
             const Indices& at) const {
    const Index terms = w.size() / w.shape[0];
    double total = 0;
    for (Index term = 0; term < terms; ++term) {
      const Index y = at[2] * stride + term / side % side - side / 2,
                  x = at[3] * stride + term % side - side / 2;
      if (y < 0 || y >= shape[2] || x < 0 || x >= shape[3]) continue;
      const Index plane = at[0] * shape[1] + channel + term / side / side;
      total += values[(plane * shape[2] + y) * shape[3] + x] * w.get(at[1] * terms + term);
    }
    return total;
  }
};

Activation without_slope() { return Activation(random_between(0, kActivationCount - 2)); }

void check_scaled_conv() {
  for (int i = 0; i < 120; ++i) {
    const Window window{pick({1, 1, 1, 3}), one_in(4) ? 2 : 1};
    const Array x({up_to(2), up_to(50), up_to(9), up_to(12)}),
        w({i % 4 ? 8 * up_to(5) : up_to(40), x.shape[1], window.side, window.side});
    const Indices shape = window.result(x.shape, w.shape[0]);
    const Array scale({x.shape[0], x.shape[1]}, one_in(2));
    const OptionalArray shift = perhaps(scale.shape, 1), bias = perhaps(shape, 0b1101);
    const Activation before = one_in(3) ? Activation::kNone : without_slope(),
                     last = without_slope();
    std::vector<double> middle = x.values();
    for (Index n = 0; n < x.size(); ++n) {
      const Index plane = n / x.shape[2] / x.shape[3];
      middle[n] = activated(middle[n] * scale.get(plane) + (shift ? shift->get(plane) : 0), before);
    }
    check_formula("scaled_conv", {&x, &w, present(bias), nullptr, &scale, present(shift)}, shape,
                  window.attributes("before", before, last, 1), 3e-6 * (w.size() / w.shape[0] + 1),
                  [&](const Indices& at) {
                    return activated(
                        window.sum(middle, x.shape, w, 0, at) + (bias ? (*bias)(at) : 0), last);
                  });
  }
}

void check_expand_depthwise() {
  for (int i = 0; i < 90; ++i) {
    const Window window{pick({3, 5, 7}), up_to(2)};
    const Array x({up_to(2), up_to(12), up_to(i % 2 ? 50 : 6), up_to(i % 2 ? 6 : 70)}),
        w({up_to(50), x.shape[1], 1, 1});
    const Array taps({w.shape[0], 1, window.side, window.side});
    const Indices wide = Window{1, 1}.result(x.shape, w.shape[0]),
                  shape = window.result(wide, wide[1]);
    const Array first(wide, 0b1101);
    const OptionalArray second = perhaps(shape, 0b1101);
    const Activation between = without_slope(), last = without_slope();
    const std::vector<double> pixels = x.values();
    std::vector<double> middle = first.values();
    for (Index n = 0; n < first.size(); ++n) {
      middle[n] =
          activated(middle[n] + Window{1, 1}.sum(pixels, x.shape, w, 0, first.index(n)), between);
    }
    check_formula(
        "expand_depthwise", {&x, &w, &first, &taps, present(second)}, shape,
        window.attributes("between", between, last, wide[1]), 3e-5, [&](const Indices& at) {
          return activated(window.sum(middle, wide, taps, at[1], at) + (second ? (*second)(at) : 0),
                           last);
        });
  }
}

const Test scaled("scaled_conv", check_scaled_conv),
    expanded("expand_depthwise", check_expand_depthwise);

}  // namespace
}  // namespace heurcache::test
