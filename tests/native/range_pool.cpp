#include "floats.h"

namespace heurcache::test {
namespace {

void check_range_pool() {
  for (int i = 0; i < 120; ++i) {
    const bool adaptive = one_in(2), maximum = adaptive && one_in(2),
               whole = !adaptive && one_in(2);
    const Index window = adaptive ? 0 : up_to(4), stride = up_to(3),
                pad = random_between(0, window / 2);
    const Array x(
        {up_to(2), up_to(i % 2 ? 120 : 5), window + up_to(12), window + up_to(i % 2 ? 12 : 50)});
    Indices shape = x.shape;
    for (int axis : {2, 3})
      shape[axis] = adaptive ? up_to(6) : (shape[axis] + 2 * pad - window) / stride + 1;
    const auto range = [&](const Indices& at, int axis) {
      const Index size = x.shape[axis], start = at[axis] * stride - pad;
      if (!adaptive) return std::pair(std::max<Index>(start, 0), std::min(start + window, size));
      return std::pair(at[axis] * size / shape[axis],
                       ((at[axis] + 1) * size - 1) / shape[axis] + 1);
    };
    check_formula("range_pool", {&x}, shape,
                  {attribute("window", {window, window}), attribute("stride", {stride, stride}),
                   attribute("padding", {pad, pad}), attribute("counts_padding", {whole}),
                   attribute("maximum", {maximum})},
                  1e-6, [&](const Indices& at) {
                    const auto rows = range(at, 2), columns = range(at, 3);
                    double total = 0, count = 0, largest = -INFINITY;
                    for (Index y = rows.first; y < rows.second; ++y) {
                      for (Index c = columns.first; c < columns.second; ++c, ++count) {
                        const double value = x({at[0], at[1], y, c});
                        total += value, largest = std::max(largest, value);
                      }
                    }
                    return maximum ? largest : total / (whole ? window * window : count);
                  });
  }
}

const Test registered("range_pool", check_range_pool);

}  // namespace
}  // namespace heurcache::test
