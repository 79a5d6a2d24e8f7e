#include <algorithm>
#include <cmath>
#include <optional>

#include "conv/problem.h"
#include "driver.h"

namespace heurcache::test {
namespace {

// Channels and filters are those of one group.
struct Shape {
  Index batch, groups, channels, filters, height, width, rows, columns;
  Index stride = 1, dilation = 1;
};

// Each result's sum of terms, and the largest finite sum of their magnitudes.
std::vector<double> correlate(const ConvProblem& p, const std::vector<double>& x,
                              const std::vector<double>& w, double& largest) {
  const Index depth = p.w.shape[1], rows = p.w.shape[2], columns = p.w.shape[3];
  const Index height = p.x.shape[2], width = p.x.shape[3], filters = p.out.shape[1];
  const Index pixels = p.out.shape[2] * p.out.shape[3], taps = rows * columns;
  std::vector<double> sums(p.out.shape[0] * filters * pixels);
  for (Index i = 0; i < Index(sums.size()); ++i) {
    const Index filter = i / pixels % filters, image = i / pixels / filters;
    const Index plane = image * p.x.shape[1] + filter / (filters / p.groups) * depth;
    const Index top = i % pixels / p.out.shape[3] * p.stride[0] - p.pad_before[0];
    const Index left = i % p.out.shape[3] * p.stride[1] - p.pad_before[1];
    double sum = 0, magnitudes = 0;
    for (Index r = 0, tap = 0; r < rows; ++r) {
      for (Index c = 0; c < columns; ++c, ++tap) {
        const Index y = top + r * p.dilation[0], column = left + c * p.dilation[1];
        if (y < 0 || y >= height || column < 0 || column >= width) continue;
        for (Index d = 0; d < depth; ++d) {
          const double term = x[((plane + d) * height + y) * width + column] *
                              w[(filter * depth + d) * taps + (p.flip ? taps - 1 - tap : tap)];
          sum += term, magnitudes += std::fabs(term);
        }
      }
    }
    sums[i] = sum;
    if (std::isfinite(magnitudes)) largest = std::max(largest, magnitudes);
  }
  return sums;
}

void check_all(const ConvProblem& p, const std::vector<void*>& given, Operand& out,
               const Expected& expected) {
  const bool packs = one_in(2);
  const auto run = [&](const NativeKernel& kernel) {
    if (!packs || !kernel.pack) return kernel.run(kernel.state, given.data());
    const Guarded packed((kernel.packed_bytes + 63) / 64 * 64, false);
    void* const pack_operands[] = {given[kConvW], packed.data, given[kConvQuant]};
    if (const int status = kernel.pack(kernel.state, pack_operands)) return status;
    std::vector<void*> operands = given;
    operands[kConvW] = packed.data;
    return kernel.run(kernel.state, operands.data());
  };
  const auto pair = [](const char* name, const Index(&values)[2]) {
    return attribute(name, {values[0], values[1]});
  };
  check_kernels(
      {"conv",
       {p.x, p.w, p.bias, p.z, p.out},
       {pair("stride", p.stride), pair("dilation", p.dilation), pair("pad_before", p.pad_before),
        pair("pad_after", p.pad_after), attribute("groups", {p.groups}),
        attribute("activation", {Index(p.activation)}), real_attribute("slope", kSlope),
        attribute("flip", {p.flip}), attribute("packed", {packs})},
       given,
       run},
      out, expected);
}

void check_convolution(const Shape& s, DType dtype) {
  const bool integer = is_integer(dtype);
  const auto byte = [] { return pick({DType::kInt8, DType::kUInt8}); };
  const DType x_type = integer ? byte() : dtype, w_type = integer ? byte() : dtype;
  const DType out_type = integer && !one_in(3) ? byte() : dtype;
  const bool requantised = out_type != dtype, quantised = requantised || (integer && one_in(2));

  ConvProblem p{};
  std::vector<Index> result{s.batch, s.groups * s.filters, 0, 0};
  const bool same = one_in(2);
  for (int axis : {0, 1}) {
    const Index size = axis ? s.width : s.height;
    const Index reach = ((axis ? s.columns : s.rows) - 1) * s.dilation;
    p.stride[axis] = s.stride, p.dilation[axis] = s.dilation;
    p.pad_before[axis] = same ? reach / 2 : random_between(0, reach + 1);
    p.pad_after[axis] = same ? reach - reach / 2 : random_between(0, 2);
    p.pad_after[axis] = std::max(p.pad_after[axis], reach + 1 - size - p.pad_before[axis]);
    result[2 + axis] = (size + p.pad_before[axis] + p.pad_after[axis] - reach - 1) / s.stride + 1;
  }
  p.groups = s.groups, p.flip = one_in(5);
  p.activation = Activation(one_in(2) ? 0 : random_between(1, integer ? 1 : kActivationCount - 1));

  const std::vector<int> first{0, 1, 2, 3}, last{0, 2, 3, 1}, &order = one_in(2) ? first : last;
  const bool irregular = one_in(6), shared = s.channels == 1 && !integer && one_in(4);
  Operand x(x_type, {s.batch, s.groups * s.channels, s.height, s.width}, {order, 0, irregular});
  Operand w(w_type, {result[1], s.channels, s.rows, s.columns},
            {one_in(5) ? last : first, shared, one_in(8)});
  const std::vector<int>& out_order = s.channels <= 4 && one_in(2) ? last : order;
  Operand out(out_type, result, {out_order, 0, irregular});
  std::optional<Operand> bias, z;
  if (one_in(2)) bias.emplace(dtype, result, Layout{first, 0b1101});
  if (one_in(4)) z.emplace(one_in(2) ? out_type : dtype, result, Layout{out_order, 0, irregular});
  p.x = x.tensor, p.w = w.tensor, p.out = out.tensor;
  if (bias) p.bias = bias->tensor;
  if (z) p.z = z->tensor;

  Expected expected;
  if (!integer && p.activation < Activation::kSigmoid && one_in(4)) {
    expected.may_decline = true;
    for (double value : {NAN, INFINITY, -INFINITY}) x.set(random_between(0, x.size() - 1), value);
  }
  // Mostly small weights take another instruction.
  if (integer && !one_in(3)) {
    const Index middle = w_type == DType::kUInt8 ? 128 : 0;
    for (Index i = 0; i < w.size(); ++i) {
      if (!one_in(20)) w.set(i, double(middle + random_between(-64, 64)));
    }
  }
  const Index terms = s.channels * s.rows * s.columns;
  Quantisation quant(x_type, w_type, out_type, result[1], terms);
  std::vector<double> pixels = x.values(), weights = w.values();
  for (Index i = 0; quantised && i < x.size(); ++i) pixels[i] -= quant.table[0];
  for (Index i = 0; quantised && i < w.size(); ++i) weights[i] -= quant.w_zero(i / terms);

  double largest = 0;
  expected.values = correlate(p, pixels, weights, largest);
  const bool scaled_z = z && requantised && z->tensor.dtype != dtype;
  for (Index i = 0; i < out.size(); ++i) {
    const double addend = z ? z->get(i) : 0;
    double& value = expected.values[i];
    value += (bias ? bias->get(i) : 0) + (scaled_z ? 0 : addend);
    value = requantised
                ? quant.requantise(std::int32_t(value), i / (result[2] * result[3]) % result[1],
                                   scaled_z ? &addend : nullptr, p.activation == Activation::kRelu)
                : activated(value, p.activation);
  }
  const bool transcendental = p.activation >= Activation::kSigmoid;
  expected.tolerance = tolerance_for(dtype, largest + bool(bias) + bool(z) + transcendental);
  expected.problem = x.describe() + w.describe() + out.describe() + "stride " +
                     std::to_string(s.stride) + ", dilation " + std::to_string(s.dilation) +
                     ", padding " + std::to_string(p.pad_before[0]) + " and " +
                     std::to_string(p.pad_before[1]) + ", activation " +
                     std::to_string(int(p.activation)) + (bias ? ", bias" : "") + (z ? ", z" : "") +
                     (p.flip ? ", flipped" : "") + (expected.may_decline ? ", not finite" : "");
  check_all(p,
            {x.data, w.data, bias ? bias->data : nullptr, z ? z->data : nullptr, out.data,
             quantised ? quant.table.data() : nullptr},
            out, expected);
}

void check_convolutions() {
  const auto upto = [](Index high) { return random_between(1, high); };
  const auto seldom = [&](Index high) { return one_in(3) ? upto(high) : 1; };
  for (int i = 0; i < 48; ++i) {
    const DType halves = i % 12 == 3 ? DType::kFloat16 : DType::kBFloat16;
    const DType dtype = i % 4 == 3 ? halves : i % 4 ? DType::kFloat32 : DType::kInt32;
    const Index odd = pick<Index>({3, 5, 7}), few = pick<Index>({2, 4, 8});
    const Shape layers[] = {
        {seldom(2), 1, upto(4), 8 * upto(9), upto(12), upto(30), odd, odd, upto(2)},
        {seldom(2), 1, upto(70), upto(70), upto(10), upto(12), 1, 1, seldom(2)},
        {seldom(2), 1, upto(36), upto(36), upto(12), upto(14), 3, 3},
        {1, 1, upto(20), upto(20), upto(10), upto(12), odd, odd, upto(2)},
        {seldom(2), 1 + upto(6), few, few, upto(10), upto(14), 3, 3, seldom(2)},
        {1, 1, upto(4), upto(24), upto(14), upto(40), odd, odd, upto(2)},
        {seldom(2), 1 + upto(40), 1, 1, upto(12), upto(22), odd, odd, upto(2)},
        {seldom(2), upto(3), upto(10), upto(20), upto(12), upto(12), upto(4), upto(4), seldom(3),
         seldom(3)},
    };
    for (const Shape& shape : layers) check_convolution(shape, dtype);
  }
  for (int i = 0; i < 60; ++i) {
    const DType dtype = pick({DType::kFloat32, DType::kFloat64, DType::kFloat16});
    check_convolution({seldom(2), seldom(3), 1, seldom(2), upto(30), upto(160), upto(7), upto(9),
                       seldom(3), seldom(2)},
                      dtype);
  }
  // Large enough for several blocks, bands and tiles, and for threads.
  for (DType dtype :
       {DType::kFloat32, DType::kInt32, DType::kFloat32, DType::kInt32, DType::kBFloat16}) {
    check_convolution({1, 1, 130 + upto(9), 70 + upto(9), 5, 6, 3, 3}, dtype);
    check_convolution({1, 1, 24, 20, 26 + upto(9), 30, 3, 3}, dtype);
    check_convolution({1, 1, 5, 18, 5, 130 + upto(9), 3, 3}, dtype);
    check_convolution({1, 1, 280 + upto(9), 18, 21, 23, 1, 1}, dtype);
    check_convolution({1, 36, 1, 1, 56, 60, 3, 3}, dtype);
  }
  for (DType dtype : {DType::kFloat32, DType::kFloat64}) {
    check_convolution({1, 1, 1, 1, 100 + upto(30), 150 + upto(30), 11, 14}, dtype);
    check_convolution({1, 1, 1, 1, 9, 2100 + upto(30), 3, 4}, dtype);
  }
}

const Test registered("conv", check_convolutions);

}  // namespace
}  // namespace heurcache::test
