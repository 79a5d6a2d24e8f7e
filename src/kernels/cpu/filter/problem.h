// The operator "linear_filter": the correlation of `x`, extended by borders, with one kernel.
#pragma once

#include "runtime/reader.h"

namespace heurcache {

enum class Border : int { kReflect, kConstant, kNearest, kMirror, kWrap };

// One axis of all three tensors. Strides count real elements, so a complex tensor's are doubled.
struct FilterAxis {
  Index length = 1, outputs = 1;  // Of `x` and of `out`.
  Index taps = 1, before = 0;     // The first window starts `before` elements ahead of `x`.
  Index x = 0, kernel = 0, out = 0;
  Index start = 0;  // Where its factor lies in a separable kernel.
  int factor = -1;  // Its place among the filtered axes, slowest first; -1 if it is not one.
  Border border = Border::kNearest;

  HC_INLINE bool filtered() const { return factor >= 0; }
};

// The operands are `x`, `kernel`, `cval` and `out`, and `x` and `out` have one rank.
//
// A full kernel has that rank too. Along an axis that is not filtered it has the size of `out`, and
// may be broadcast. A separable kernel is one vector, which holds a factor for each filtered axis.
// `cval` is absent for zero, or else one float64 or, for a complex `x`, one complex128.
//
// The attributes "taps", "before", "border" and "start" have a value for each axis, with 0 taps
// where it is not filtered. The others are the flags below.
struct FilterProblem {
  DType x, kernel, out;  // Of one part, if complex.
  bool complex_x, complex_kernel;

  bool separable;
  bool wide;          // Sum in float64. Without it, only sums that float32 would spoil are.
  bool truncates;     // An integer result is truncated and wraps, and is not rounded and saturated.
  bool interpolates;  // NaNs are left out, and the other weights scaled up. `out` has the sums'
                      // type.
  bool skips_zeros;   // A weight of zero makes no term, even with a NaN.
  bool skips_border;  // Nor does a border of zeros. Kernels decline weights for which that matters.

  // The filtered axes, and the others; both slowest in `out` first. Those of the others along which
  // the kernel changes are kept apart.
  int rank, batch_rank, varying_rank;
  FilterAxis filtered[3], batch[kMaxDims], varying[kMaxDims];

  const char* read(ProblemReader& reader);

  HC_INLINE Index taps() const { return filtered[0].taps + filtered[1].taps + filtered[2].taps; }
  HC_INLINE Index terms() const { return filtered[0].taps * filtered[1].taps * filtered[2].taps; }
};

enum FilterOperand { kFilterX, kFilterKernel, kFilterCval, kFilterOut };

}  // namespace heurcache
