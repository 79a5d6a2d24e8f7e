// Copies a window of the input, in any layout, to a channels-last buffer with explicit padding.
#pragma once

#include "conv/conv.h"
#include "simd/strided.h"

namespace heurcache::HC_ISA::conv {

// Rows and columns count from the image's corner, so those in the padding are negative or too high.
struct Window {
  Index image;
  Index channel, channels;
  Index row, rows;
  Index column, columns;
};

// Scales, shifts and clamps one image's channels, for a convolution that is `scaled`.
struct Scaling {
  const float *scale, *shift;
  Index scale_step, shift_step;
  Activator before;

  HC_INLINE Scaling(const Conv& conv, const Operands& operands, Index image)
      : scale(operands.scale + image * conv.scale.image),
        shift(conv.has_shift ? operands.shift + image * conv.shift.image : &kNoShift),
        scale_step(conv.scale.channel),
        shift_step(conv.shift.channel),
        before(conv.before) {}

  HC_INLINE Floats operator()(Floats x, Index channel, int lanes) const {
    return before.clamped(
        multiply_add(x, load_strided(scale + channel * scale_step, scale_step, lanes),
                     load_strided(shift + channel * shift_step, shift_step, lanes)));
  }

  static constexpr float kNoShift = 0;
};

// Pixels land `pixel_stride` apart, and rows `row_stride` apart. Whole vectors are stored, so the
// target needs kLanes floats of slack at its end. If `pixel_stride` is the channel count rounded up
// to whole vectors, the lanes past the last channel are zero or copies of it.
void stage(const Conv& conv, const Operands& operands, const Window& window, float* target,
           Index pixel_stride, Index row_stride);

void fill_zero(float* target, Index count);

// Estimated cycles to stage one pixel.
double staging_cycles(const Conv& conv, Index channels);

}  // namespace heurcache::HC_ISA::conv
