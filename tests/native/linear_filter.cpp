#include <algorithm>
#include <cmath>

#include "driver.h"

namespace heurcache::test {
namespace {

// The borders "reflect", "constant", "nearest", "mirror" and "wrap", one step at a time.
Index extend(Index border, Index at, Index length) {
  while (at < 0 || at >= length) {
    if (border == 1) return -1;
    if (border == 2 || length == 1) return at < 0 ? 0 : length - 1;
    if (border == 4) {
      at += at < 0 ? length : -length;
    } else {
      at = at < 0 ? -at - (border == 0) : 2 * length - 2 + (border == 0) - at;
    }
  }
  return at;
}

// An axis with 0 taps is not filtered.
void check_filter(DType dtype, const std::vector<Index>& shape, const std::vector<Index>& taps) {
  const Layout layout{pick<std::vector<int>>({{0, 1, 2}, {0, 1, 2}, {2, 0, 1}}), 0, one_in(4)};
  const DType result = dtype == DType::kUInt8 && !one_in(3) ? DType::kInt16 : DType::kFloat32;
  Operand x(dtype, shape, layout), out(result, shape, layout);
  std::vector<Index> sizes(3), before(3), border(3);
  unsigned broadcast = 0;
  for (int i = 0; i < 3; ++i) {
    sizes[i] = taps[i] ? taps[i] : shape[i], broadcast |= !taps[i] << i;
    before[i] = random_between(0, std::max<Index>(taps[i] - 1, 0));
    border[i] = random_between(0, 4);
  }
  Operand kernel(DType::kFloat32, sizes, {{0, 1, 2}, broadcast});
  const Index high = std::max<Index>(taps[1], 1), wide = std::max<Index>(taps[2], 1);
  const Index terms = std::max<Index>(taps[0], 1) * high * wide;
  const auto weight_at = [&](Index term) {
    return (term / wide / high * sizes[1] + term / wide % high) * sizes[2] + term % wide;
  };
  // A box, a separable kernel or any other. An integer result takes whole weights, and is exact.
  const Index kind = random_between(0, 2);
  for (Index term = 0; term < terms; ++term) {
    const Index size = kind == 0 ? 4 : kind == 1 ? 1 + term % wide % 4 : random_between(0, 4);
    kernel.set(weight_at(term), is_integer(result) ? size / 4 : size / 64.0);
  }

  Expected expected{x.describe() + kernel.describe() + out.describe()};
  const std::vector<double> values = x.values();
  double largest = 0;
  for (double value : values) largest = std::max(largest, std::fabs(value));
  for (Index i = 0; i < out.size(); ++i) {
    const Index at[] = {i / shape[2] / shape[1], i / shape[2] % shape[1], i % shape[2]};
    double sum = 0;
    for (Index term = 0; term < terms; ++term) {
      const Index tap[] = {term / wide / high, term / wide % high, term % wide};
      Index place = 0;
      for (int axis = 0; axis < 3 && place >= 0; ++axis) {
        const Index from = extend(border[axis], at[axis] + tap[axis] - before[axis], shape[axis]);
        place = from < 0 ? -1 : place * shape[axis] + from;
      }
      if (place >= 0) sum += values[place] * kernel.get(weight_at(term));
    }
    expected.values.push_back(is_integer(result) ? std::min(sum, 32767.0) : sum);
  }
  expected.tolerance = tolerance_for(result, largest * double(terms) / 16);
  check_kernels({"linear_filter",
                 {x.tensor, kernel.tensor, Tensor{}, out.tensor},
                 {attribute("taps", {taps[0], taps[1], taps[2]}),
                  attribute("before", {before[0], before[1], before[2]}),
                  attribute("border", {border[0], border[1], border[2]})},
                 {x.data, kernel.data, nullptr, out.data}},
                out, expected);
}

void check_linear_filter() {
  const auto upto = [](Index high) { return random_between(1, high); };
  for (int i = 0; i < 25; ++i) {
    const DType dtype = pick({DType::kFloat32, DType::kUInt8});
    check_filter(dtype, {1, upto(3), upto(3000)}, {0, 0, upto(100)});
    check_filter(dtype, {upto(2), upto(30), upto(150)}, {0, upto(16), upto(16)});
    check_filter(dtype, {upto(20), upto(90), upto(4)}, {upto(15), upto(12), 0});
    check_filter(dtype, {upto(30), upto(3), upto(150)}, {upto(20), 0, 0});
    check_filter(dtype, {upto(9), upto(12), upto(70)}, {upto(4), upto(6), upto(5)});
  }
}

const Test registered("linear_filter", check_linear_filter);

}  // namespace
}  // namespace heurcache::test
