// Multi-channel convolution in float32.
//
// Most kernels here put channels in the lanes of a vector. They read and write channels-last
// operands in place. Any other layout is staged: copied through a small buffer, by staging.h on the
// way in and epilogue.h on the way out. So every kernel takes any strides.
//
// Terms: a filter is the weights of one output channel, and a tap is one position of its window. A
// workspace has a `shared` part and then a `local` part for each slot of the thread pool; a field
// that ends in _at is an offset into one of them.
#pragma once

#include "conv/problem.h"
#include "runtime/workspace.h"
#include "simd/activation.h"
#include "simd/machine.h"

namespace heurcache::HC_ISA::conv {

constexpr Index kFloatBytes = sizeof(float);
constexpr Index kLineFloats = 64 / kFloatBytes;

struct Strides {
  Index image, channel, row, column;

  HC_INLINE Index at(Index n, Index c, Index y, Index x) const {
    return n * image + c * channel + y * row + x * column;
  }
};

// One spatial axis.
struct Axis {
  Index in, out, taps, stride, dilation, pad;

  // How many input positions `outputs` neighbouring outputs reach.
  HC_INLINE Index span(Index outputs) const {
    return (outputs - 1) * stride + (taps - 1) * dilation + 1;
  }
  HC_INLINE bool reads_padding() const { return pad > 0 || span(out) > in; }
};

struct Conv {
  Index batch, channels, filters, groups;
  Axis rows, columns;
  Strides x, w, bias, z, out;
  Index w_origin;  // The first tap's offset; a flip is folded into this and the strides.
  Activator activation;
  bool has_bias, has_z, packed;
  int threads;
  // If `scaled`, what `stage` does to the input.
  bool scaled, has_shift;
  Strides scale, shift;
  Activator before;

  HC_INLINE Index group_channels() const { return channels / groups; }
  HC_INLINE Index group_filters() const { return filters / groups; }
  HC_INLINE Index taps() const { return rows.taps * columns.taps; }
  HC_INLINE Index pixels() const { return batch * rows.out * columns.out; }
};

struct Operands {
  const float *x, *w, *bias, *z, *scale, *shift;
  float* out;

  HC_INLINE Operands(const Conv& conv, void* const* operands)
      : x(static_cast<const float*>(operands[kConvX])),
        w(static_cast<const float*>(operands[kConvW])),
        bias(static_cast<const float*>(operands[kConvBias])),
        z(static_cast<const float*>(operands[kConvZ])),
        scale(conv.scaled ? static_cast<const float*>(operands[kScaledScale]) : nullptr),
        shift(conv.has_shift ? static_cast<const float*>(operands[kScaledShift]) : nullptr),
        out(static_cast<float*>(operands[conv.scaled ? int{kScaledOut} : int{kConvOut}])) {}
};

// Fills `conv`, or returns a refusal.
const char* describe(const ConvProblem& problem, const Options& options, Conv& conv);

}  // namespace heurcache::HC_ISA::conv
