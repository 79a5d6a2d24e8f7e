#include "floats.h"

namespace heurcache::test {
namespace {

void check_resize() {
  for (int i = 0; i < 80; ++i) {
    const Array x({up_to(2), up_to(40), up_to(10), up_to(24)});
    const double down = up_to(8) / 4.0, across = up_to(8) / 4.0, centre = one_in(2) ? 0.5 : 0;
    const bool linear = one_in(2);
    const Indices shape{x.shape[0], x.shape[1], Index(x.shape[2] / down) + 1,
                        Index(x.shape[3] / across) + 1};
    const auto pixel = [&](const Indices& at, double y, double c) {
      return x(
          {at[0], at[1], std::min(Index(y), x.shape[2] - 1), std::min(Index(c), x.shape[3] - 1)});
    };
    check_formula("resize", {&x}, shape,
                  {real_attribute("row_step", down), real_attribute("column_step", across),
                   real_attribute("centre", centre), attribute("linear", {linear})},
                  1e-6, [&](const Indices& at) {
                    const double y = std::max((at[2] + centre) * down - centre * linear, 0.0);
                    const double c = std::max((at[3] + centre) * across - centre * linear, 0.0);
                    const double low = linear * std::fmod(y, 1), right = linear * std::fmod(c, 1);
                    const auto row = [&](double y) {
                      return pixel(at, y, c) * (1 - right) + pixel(at, y, c + 1) * right;
                    };
                    return row(y) * (1 - low) + row(y + 1) * low;
                  });
  }
}

void check_pad() {
  for (int i = 0; i < 80; ++i) {
    const Array x({up_to(2), up_to(40), up_to(8), up_to(24)});
    const Index mode = up_to(4) - 1;
    Indices before, shape = x.shape;
    for (Index& size : shape)
      before.push_back(one_in(2) ? 0 : up_to(3)), size += before.back() + one_in(2);
    check_formula("pad", {&x}, shape,
                  {attribute("before", {before[0], before[1], before[2], before[3]}),
                   attribute("mode", {mode}), real_attribute("value", 7)},
                  0, [&](Indices at) {
                    for (int axis = 0; axis < 4; ++axis) {
                      const Index last = x.shape[axis] - 1;
                      Index& place = at[axis] -= before[axis];
                      while (place < 0 || place > last) {
                        if (mode == 0) return 7.0;
                        const Index edge = place < 0 ? 0 : last;
                        place = mode == 2 || !last ? edge
                                : mode == 1        ? 2 * edge - place
                                                   : place + (place < 0 ? 1 : -1) * (last + 1);
                      }
                    }
                    return x(at);
                  });
  }
}

const Test resize("resize", check_resize), pad("pad", check_pad);

}  // namespace
}  // namespace heurcache::test
