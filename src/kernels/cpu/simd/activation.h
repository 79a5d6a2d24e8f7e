// Applies the activations of activations.def. Each passes NaN through.
//
// Those that are clamps cost two instructions in a kernel's registers. The others, the curves, are
// compiled once and run on a few results just after the kernel has stored them: they are bound by
// arithmetic, so the extra load and store take no time.
#pragma once

#include "simd/math.h"

namespace heurcache::HC_ISA {

struct Activator {
  Activation kind = Activation::kNone;
  bool curved = false;
  float floor = -kInfinity, ceiling = kInfinity;
  double slope = 0;

  HC_INLINE static Activator of(Activation kind, double slope) {
    const bool relu6 = kind == Activation::kRelu6, floored = relu6 || kind == Activation::kRelu;
    return {kind, !floored && kind != Activation::kNone, floored ? 0 : -kInfinity,
            relu6 ? 6 : kInfinity, slope};
  }

  // The first step. It leaves the input of a curve as it is.
  HC_INLINE Floats clamped(Floats x) const { return clamp(x, floor, ceiling); }

  // The second step, in place.
  HC_INLINE void bend(float* values, Index count, Index rows = 1, Index pitch = 0) const {
    if (curved) apply(values, count, rows, pitch);
  }

  // Both steps. The first two work in place, on `rows` runs of `count` values.
  void apply(float* values, Index count, Index rows = 1, Index pitch = 0) const;
  void apply(double* values, Index count) const;
  HC_INLINE Floats operator()(Floats x) const {
    bend(reinterpret_cast<float*>(&x), kLanes);
    return clamped(x);
  }

  // Estimated cycles for `bend` on one vector.
  HC_INLINE double cycles() const { return curved ? 8 : 0; }
};

}  // namespace heurcache::HC_ISA
