#include <algorithm>
#include <cmath>
#include <optional>

#include "conv/problem.h"
#include "driver.h"

namespace heurcache::test {
namespace {

struct Axis {
  Index in, taps, stride, dilation;
  Index before = 0, after = 0, out = 0;
};

// A term of a sum: the places of its input, its tap and its output, counted through the axes.
struct Term {
  Index in, tap, out;
};

std::vector<Term> list_terms(const std::vector<Axis>& axes, bool transposed) {
  std::vector<Term> terms{{0, 0, 0}};
  for (const Axis& a : axes) {
    std::vector<Term> longer;
    for (Index position = 0; position < (transposed ? a.in : a.out); ++position) {
      for (Index tap = 0; tap < a.taps; ++tap) {
        const Index other = position * a.stride + tap * a.dilation - a.before;
        if (other < 0 || other >= (transposed ? a.out : a.in)) continue;
        for (const Term& t : terms) {
          longer.push_back({t.in * a.in + (transposed ? position : other), t.tap * a.taps + tap,
                            t.out * a.out + (transposed ? other : position)});
        }
      }
    }
    terms = longer;
  }
  return terms;
}

void pad(Axis& a, bool transposed) {
  const Index reach = (a.taps - 1) * a.dilation + 1;
  a.before = random_between(0, reach), a.after = random_between(0, 2);
  if (transposed) {
    const Index whole = (a.in - 1) * a.stride + reach;
    a.before = std::min(a.before, (whole - 1) / 2);
    a.after = a.before - random_between(0, std::max(a.stride, a.dilation) - 1);
    a.out = whole - a.before - a.after;
  } else {
    a.after = std::max(a.after, reach - a.in - a.before);
    a.out = (a.before + a.in + a.after - reach) / a.stride + 1;
  }
}

void check_convolution(Index batch, Index groups, Index channels, Index filters,
                       std::vector<Axis> axes) {
  const bool transposed = one_in(2), packs = one_in(3);
  const auto activation = Activation(one_in(2) ? 0 : random_between(1, kActivationCount - 1));
  std::vector<Index> image{batch, groups * channels}, result{batch, groups * filters};
  std::vector<Index> kernel{transposed ? image[1] : result[1], transposed ? filters : channels};
  std::vector<Attribute> attributes{{"stride"}, {"dilation"}, {"pad_before"}, {"pad_after"}};
  std::vector<int> first{0, 1}, last{0};
  Expected expected;
  for (Axis& a : axes) {
    pad(a, transposed);
    image.push_back(a.in), kernel.push_back(a.taps), result.push_back(a.out);
    last.push_back(int(first.size())), first.push_back(int(first.size()));
    Attribute* attribute = attributes.data();
    for (Index value : {a.stride, a.dilation, a.before, a.after}) {
      expected.problem += attribute->name + (" " + std::to_string(value)) + ", ";
      attribute->integers[attribute->count++] = value, ++attribute;
    }
  }
  last.push_back(1);
  attributes.insert(attributes.end(),
                    {attribute("groups", {groups}), attribute("transposed", {transposed}),
                     attribute("activation", {Index(activation)}), real_attribute("slope", kSlope),
                     attribute("packed", {packs})});
  const auto layout = [&] { return Layout{one_in(3) ? last : first, 0, one_in(6)}; };
  Operand x(DType::kFloat32, image, layout()), w(DType::kFloat32, kernel, layout());
  Operand out(DType::kFloat32, result, layout());
  std::optional<Operand> bias;
  if (one_in(2)) bias.emplace(DType::kFloat32, result, Layout{first, ~2u});
  expected.may_decline = activation < Activation::kSigmoid && one_in(4);
  if (expected.may_decline) x.set(random_between(0, x.size() - 1), pick<double>({NAN, INFINITY}));

  const std::vector<Term> terms = list_terms(axes, transposed);
  const std::vector<double> inputs = x.values(), weights = w.values();
  const Index ins = x.size() / batch / image[1], outs = out.size() / batch / result[1];
  const Index taps = w.size() / kernel[0] / kernel[1];
  std::vector<double> sizes(out.size(), 2);
  expected.values = bias ? bias->values() : std::vector<double>(out.size());
  for (Index plane = 0; plane < batch * result[1]; ++plane) {
    const Index f = plane % result[1], group = f / filters;
    for (Index c = 0; c < channels; ++c) {
      const Index source = plane / result[1] * image[1] + group * channels + c;
      const Index pair =
          transposed ? (group * channels + c) * filters + f % filters : f * channels + c;
      for (const Term& t : terms) {
        const double product = inputs[source * ins + t.in] * weights[pair * taps + t.tap];
        expected.values[plane * outs + t.out] += product;
        if (std::isfinite(product)) sizes[plane * outs + t.out] += std::fabs(product);
      }
    }
  }
  for (double& value : expected.values) value = activated(value, activation);
  expected.tolerance =
      tolerance_for(DType::kFloat32, *std::max_element(sizes.begin(), sizes.end()));
  expected.problem +=
      x.describe() + w.describe() + out.describe() + (transposed ? "transposed" : "");

  std::vector<void*> operands{x.data, w.data, bias ? bias->data : nullptr, nullptr, out.data};
  const auto run = [&](const NativeKernel& kernel) {
    const Guarded packed((kernel.packed_bytes + 127) / 64 * 64, false);
    void* const packing[] = {w.data, packed.data, nullptr};
    if (packs && kernel.pack) kernel.pack(kernel.state, packing);
    operands[kConvW] = packs && kernel.pack ? packed.data : w.data;
    return kernel.run(kernel.state, operands.data());
  };
  const std::vector<Tensor> tensors{
      x.tensor, w.tensor, bias ? bias->tensor : Tensor{}, {}, out.tensor};
  check_kernels({"conv_nd", tensors, attributes, operands, run}, out, expected);
}

void check_conv_nd() {
  const auto upto = [](Index high) { return random_between(1, high); };
  for (int i = 0; i < 120; ++i) {
    const int rank = 1 + i % 3;
    std::vector<Axis> axes;
    while (int(axes.size()) < rank) {
      axes.push_back({upto(rank == 1 ? 90 : 26 / rank), upto(12 / rank), one_in(2) ? 1 : upto(3),
                      one_in(4) ? upto(3) : 1});
    }
    check_convolution(upto(2), one_in(4) ? upto(3) : 1, upto(one_in(4) ? 36 : 5),
                      upto(one_in(4) ? 70 : 7), axes);
  }
  // Large enough for several boxes and chunks, and for threads.
  for (int i = 0; i < 2; ++i) {
    check_convolution(1, 1, 3, 20, {{5000, 5, 1 + i, 1}});
    check_convolution(2, 1, 150, 70, {{30, 3, 1 + i, 1}});
    check_convolution(1, 1, 2, 9, {{9, 3, 1, 1}, {30, 3, 1 + i, 1}, {50, 3, 1, 1}});
  }
}

const Test registered("conv_nd", check_conv_nd);

}  // namespace
}  // namespace heurcache::test
