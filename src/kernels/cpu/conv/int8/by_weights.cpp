// The kernel "int8", which has two plans. Both are exact for any weights. One multiplies bytes as
// they are, in three instructions for every four of the other, but takes extra steps for pairs of
// large weights. The choice is made here and not by the planner, which sees no values.
#include "conv/int8/images.h"
#include "micro/narrow_tile.h"
#include "micro/register_tile.h"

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
  Way ways[2];  // For mostly large weights, and for mostly small ones.
  bool packed;
  Index choice_at;  // In the packed weights.
  Index span;       // Bytes that hold all the weights.
  Index channel;    // Bytes between the two weights of a pair.
};

// Judges by a sample whether few vectors of weights would need an extra step.
bool are_small(const State& s, const void* w) {
  constexpr Index kSamples = 256, kVectorsForEachExtra = 5;
  const auto* bytes = static_cast<const std::int8_t*>(w);
  const Index last = s.span - s.channel - kVectorBytes;
  BytePairs found{};
  Index samples = 0;
  for (Index i = 0; i <= last; i += max<Index>(last / kSamples, kVectorBytes), ++samples) {
    found -= could_saturate(BytePairs(load(bytes + i)) >> 8,
                            BytePairs(load(bytes + i + s.channel)) >> 8);
  }
  return sum_lanes(multiply_pairs(Ints(found), splat(0x10001))) * kVectorsForEachExtra <= samples;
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
  s.packed = p.packed, s.span = span_of(p.w), s.channel = p.w.strides[1];
  s.choice_at = max(any.packed_bytes, small.packed_bytes);
  kernel.run = run, kernel.pack = pack;
  kernel.packed_bytes = s.choice_at + 4;
  kernel.workspace = max(any.workspace, small.workspace);
  __builtin_snprintf(kernel.packed_format, sizeof kernel.packed_format, "int8 or %.55s",
                     small.packed_format);
  return nullptr;
}

}  // namespace heurcache::HC_ISA
