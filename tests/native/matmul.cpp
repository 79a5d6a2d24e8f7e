#include <algorithm>
#include <cmath>

#include "driver.h"

namespace heurcache::test {
namespace {

struct Types {
  DType a, b, out;
};

Types random_types() {
  const auto byte = [] { return pick({DType::kInt8, DType::kUInt8}); };
  const auto narrow = [] { return pick({DType::kFloat32, DType::kFloat16, DType::kBFloat16}); };
  switch (random_between(0, 6)) {
    case 0:
      return {byte(), byte(), one_in(2) ? byte() : DType::kInt32};
    case 1:
      return {narrow(), narrow(), narrow()};
    case 4:
      return {DType::kBFloat16, DType::kBFloat16, narrow()};
    case 2:
    case 3:
      return {DType::kFloat64, DType::kFloat64, DType::kFloat64};
    default:
      return {DType::kFloat32, DType::kFloat32, DType::kFloat32};
  }
}

Layout random_layout(bool input) {
  Layout layout{{0, 1, 2, 3}, 0, one_in(5)};
  if (one_in(4)) layout.order = {0, 1, 3, 2};
  if (one_in(12)) layout.order = {0, 2, 1, 3};
  if (input && one_in(3)) layout.broadcast = unsigned(random_between(1, 3));
  return layout;
}

void check_all(Operand& a, Operand& b, Operand& out, void* quant, Expected& expected) {
  expected.problem = a.describe() + b.describe() + out.describe();
  check_kernels({"matmul", {a.tensor, b.tensor, out.tensor}, {}, {a.data, b.data, out.data, quant}},
                out, expected);
}

void check_product(Index outer, Index inner, Index m, Index k, Index n, bool dense = false) {
  const DType wide = pick({DType::kFloat32, DType::kFloat64});
  const Types types = dense ? Types{wide, wide, wide} : random_types();
  const auto layout = [=](bool input) {
    return dense ? Layout{{0, 1, 2, 3}} : random_layout(input);
  };
  Operand a(types.a, {outer, inner, m, k}, layout(true));
  Operand b(types.b, {outer, inner, k, n}, layout(true));
  Operand out(types.out, {outer, inner, m, n}, layout(false));
  const bool integer = is_integer(types.out);
  if (!integer && one_in(5)) {
    a.set(random_between(0, a.size() - 1), INFINITY);
    b.set(random_between(0, b.size() - 1), NAN);
  }
  const bool requantised = integer && types.out != DType::kInt32;
  const bool quantised = requantised || (integer && one_in(2));
  Quantisation quant(types.a, types.b, types.out, n, k);
  std::vector<double> x = a.values(), y = b.values();
  for (Index i = 0; quantised && i < a.size(); ++i) x[i] -= quant.table[0];
  for (Index i = 0; quantised && i < b.size(); ++i) y[i] -= quant.w_zero(i % n);

  Expected expected;
  double largest = 0;
  for (Index row = 0; row < outer * inner * m; ++row) {
    for (Index j = 0; j < n; ++j) {
      double sum = 0, magnitudes = 0;
      for (Index i = 0; i < k; ++i) {
        const double term = x[row * k + i] * y[(row / m * k + i) * n + j];
        sum += term, magnitudes += std::fabs(term);
      }
      if (std::isfinite(magnitudes)) largest = std::max(largest, magnitudes);
      if (requantised) sum = quant.requantise(std::int32_t(sum), j, nullptr, false);
      expected.values.push_back(sum);
    }
  }
  expected.tolerance = tolerance_for(types.out, largest);
  check_all(a, b, out, quantised ? quant.table.data() : nullptr, expected);
}

// One times each value, which leaves only the conversions.
void check_conversions(DType from, DType to) {
  constexpr Index kCount = 1 << 16;
  Operand one(from, {1, 1}, {{0, 1}}), all(from, {1, kCount}, {{0, 1}}),
      out(to, {1, kCount}, {{0, 1}});
  one.set(0, 1);
  for (std::uint32_t i = 0; i < kCount; ++i) {
    if (from != DType::kFloat32) {
      static_cast<std::uint16_t*>(all.data)[i] = std::uint16_t(i);
    } else {
      // Low bits that are at a tie of either narrow type, or next to one, or carry.
      const auto low = pick<std::uint32_t>({0, 1, 0x1000, 0x1001, 0x7fff, 0x8000, 0xf000, 0xffff});
      static_cast<std::uint32_t*>(all.data)[i] = i << 16 | low;
    }
  }
  Expected expected{"", all.values()};
  check_all(one, all, out, nullptr, expected);
}

void check_products() {
  const auto upto = [](Index high) { return random_between(1, high); };
  // Sizes are drawn inside braces, whose order of evaluation is fixed.
  const auto run = [](const std::vector<Index>& s) { check_product(s[0], s[1], s[2], s[3], s[4]); };
  for (int i = 0; i < 300; ++i) run({upto(2), upto(4), upto(10), upto(10), upto(18)});
  for (int i = 0; i < 100; ++i) run({upto(2), upto(2), upto(30), upto(40), upto(140)});
  for (int i = 0; i < 60; ++i) run({upto(2), upto(2), 1, upto(100), upto(100)});
  for (int i = 0; i < 60; ++i) run({upto(2), upto(2), upto(100), upto(100), 1});
  // The loops for dense batches reach into the next matrices.
  for (int i = 0; i < 400; ++i) {
    const Index most = pick({2, 4, 17});
    const Index s[] = {upto(most > 4 ? 8 : 70), upto(std::min<Index>(most, 6)),
                       upto(i % 4 ? most : 17), upto(most + most / 2)};
    check_product(1, s[0], s[1], s[2], s[3], true);
  }
  // Large enough for several blocks along each axis in turn, and for threads.
  for (int i = 0; i < 6; ++i) {
    run({1, 1, 400 + upto(50), 520 + upto(30), upto(8)});
    run({1, 1, upto(8), 520 + upto(30), 280 + upto(50)});
    run({1, 2, upto(16), 1030 + upto(30), upto(70)});
    run({1, 1, 60 + upto(30), 100 + upto(30), 130 + upto(30)});
    run({1, 1, 1, 4100 + upto(30), upto(60)});
    run({1, 1, 4100 + upto(30), 50 + upto(30), 1});
    run({2, 2500, 2 + upto(3), 4 + upto(3), 2 + upto(3)});
  }
  for (DType narrow : {DType::kFloat16, DType::kBFloat16}) {
    check_conversions(narrow, DType::kFloat32);
    check_conversions(DType::kFloat32, narrow);
  }
}

const Test registered("matmul", check_products);

}  // namespace
}  // namespace heurcache::test
