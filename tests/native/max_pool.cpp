#include <algorithm>
#include <cmath>

#include "driver.h"

namespace heurcache::test {
namespace {

struct Axis {
  Index size, window, stride, dilation;
};

void check_pooling(Index batch, Index channels, const Axis (&axes)[2]) {
  Index pad[2];
  std::vector<Index> result{batch, channels};
  for (int i : {0, 1}) {
    const Index reach = (axes[i].window - 1) * axes[i].dilation;
    // Now and then the first and the last windows lie wholly outside the input.
    pad[i] = random_between(0, one_in(8) ? reach + 3 : (reach + 1) / 2);
    const Index slack = std::max<Index>(axes[i].size + 2 * pad[i] - reach - 1, 0);
    result.push_back(slack / axes[i].stride + 1 + one_in(3));
  }
  const auto order = [] { return pick<std::vector<int>>({{0, 1, 2, 3}, {0, 2, 3, 1}}); };
  const Layout layout{order(), 0, one_in(4)};
  const auto& [rows, columns] = axes;
  Operand x(DType::kFloat32, {batch, channels, rows.size, columns.size},
            {layout.order, one_in(10) ? 1u << random_between(0, 3) : 0, layout.irregular});
  Operand out(DType::kFloat32, result, one_in(5) ? Layout{order()} : layout);
  for (double value : {NAN, NAN, INFINITY, -INFINITY}) {
    if (one_in(2)) x.set(random_between(0, x.size() - 1), value);
  }

  Expected expected{x.describe() + out.describe()};
  for (Index i = 0; i < out.size(); ++i) {
    const Index plane = i / result[3] / result[2];
    double best = -INFINITY;
    for (Index tap = 0; tap < rows.window * columns.window; ++tap) {
      const Index y =
          i / result[3] % result[2] * rows.stride + tap / columns.window * rows.dilation - pad[0];
      const Index c =
          i % result[3] * columns.stride + tap % columns.window * columns.dilation - pad[1];
      if (y < 0 || y >= rows.size || c < 0 || c >= columns.size) continue;
      const double value = x.get((plane * rows.size + y) * columns.size + c);
      if (value > best || std::isnan(value)) best = value;
    }
    expected.values.push_back(best);
  }
  check_kernels({"max_pool",
                 {x.tensor, out.tensor},
                 {attribute("window", {rows.window, columns.window}),
                  attribute("stride", {rows.stride, columns.stride}),
                  attribute("dilation", {rows.dilation, columns.dilation}),
                  attribute("pad_before", {pad[0], pad[1]})},
                 {x.data, out.data}},
                out, expected);
}

void check_max_pool() {
  const auto upto = [](Index high) { return random_between(1, high); };
  const auto axis = [&](Index size) {
    return Axis{upto(size), upto(4), upto(3), one_in(4) ? upto(3) : 1};
  };
  for (int i = 0; i < 300; ++i) {
    const Index batch = upto(2), channels = upto(i % 3 ? 5 : 90);
    check_pooling(batch, channels, {axis(i % 3 ? 24 : 7), axis(i % 3 ? 90 : 7)});
  }
  // Large enough for several blocks and for threads; then windows too wide for the buffer.
  for (int i = 0; i < 6; ++i) {
    check_pooling(2, 70, {{40, 3, 2, 1}, {45, 3, 2, 1}});
    check_pooling(1, 2, {{20, 2, 1, 1}, {1200, 3, 1 + i % 3, 1}});
    check_pooling(1, 2, {{3, 2, 1, 1}, {20000, 3, 700, 9000}});
  }
}

const Test registered("max_pool", check_max_pool);

}  // namespace
}  // namespace heurcache::test
