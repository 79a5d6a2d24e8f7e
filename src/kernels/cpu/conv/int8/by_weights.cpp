// The kernel "int8", which has two plans. Weights of seven bits let bytes be multiplied as they
// are, in three instructions for every four of the plan that widens them. The choice is made here
// and not by the planner, which sees no values.
#include "conv/int8/images.h"
#include "micro/narrow_tile.h"

namespace heurcache::HC_ISA {
namespace {

// All that is needed to call a kernel.
struct Way {
  decltype(NativeKernel::run) run, pack;
  alignas(16) unsigned char state[kIntegerStateBytes];

  void take(const NativeKernel& kernel) {
    run = kernel.run, pack = kernel.pack;
    __builtin_memcpy(state, kernel.state, sizeof state);
  }
};

struct State {
  Way ways[2];  // For any weights, and for small ones.
  bool packed;
  Index choice_at;  // In the packed weights.
  Index span;       // Bytes that hold all the weights.
};

bool are_small(const State& s, const void* w) {
  const auto* bytes = static_cast<const std::uint8_t*>(w);
  Index i = 0;
  for (; i + kVectorBytes <= s.span; i += kVectorBytes) {
    const auto above = load(bytes + i) + kSmallWeight;
    if (sum_lanes(Ints(above > 2 * kSmallWeight) != 0)) return false;
  }
  for (; i < s.span; ++i) {
    if (std::uint8_t(bytes[i] + kSmallWeight) > 2 * kSmallWeight) return false;
  }
  return true;
}

int pack(const void* state, void* const* operands) {
  const State& s = *static_cast<const State*>(state);
  const bool small = are_small(s, operands[kPackSource]);
  static_cast<char*>(operands[kPackTarget])[s.choice_at] = small;
  return s.ways[small].pack(s.ways[small].state, operands);
}

int run(const void* state, void* const* operands) {
  const State& s = *static_cast<const State*>(state);
  const char* w = static_cast<const char*>(operands[kConvW]);
  const Way& way = s.ways[s.packed ? w[s.choice_at] != 0 : are_small(s, w)];
  return way.run(way.state, operands);
}

// Zero if the weights have gaps between them, or run backwards.
Index span_of(const Tensor& w) {
  Index span = 1, size = 1;
  for (int axis = 0; axis < w.ndim; ++axis) {
    if (w.strides[axis] < 0) return 0;
    span += (w.shape[axis] - 1) * w.strides[axis], size *= w.shape[axis];
  }
  return span <= size ? span : 0;
}

}  // namespace

const char* plan_conv_int8(const ConvProblem& p, const Options& options, NativeKernel& kernel) {
  if (const char* refusal = plan_widened_bytes(p, options, kernel)) return refusal;
  // Each plan pads a group's channels to whole words. Unsigned weights would be padded with -128.
  const bool suits =
      p.w.dtype == DType::kInt8 && 3 * ceil_div(p.w.shape[1], 4) < 2 * ceil_div(p.w.shape[1], 2);
  NativeKernel small{};
  if (!kBytePairTile.multiply || !suits || !span_of(p.w) || plan_byte_pairs(p, options, small))
    return nullptr;
  const NativeKernel any = kernel;
  State& s = kernel.emplace<State>();
  s.ways[0].take(any), s.ways[1].take(small);
  s.packed = p.packed, s.span = span_of(p.w);
  s.choice_at = max(any.packed_bytes, small.packed_bytes);
  kernel.run = run, kernel.pack = pack;
  kernel.packed_bytes = s.choice_at + 4;
  kernel.workspace = max(any.workspace, small.workspace);
  __builtin_snprintf(kernel.packed_format, sizeof kernel.packed_format, "int8 or %.55s",
                     small.packed_format);
  return nullptr;
}

}  // namespace heurcache::HC_ISA
