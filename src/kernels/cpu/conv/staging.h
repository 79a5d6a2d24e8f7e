// Copies a window of the input, in any layout, to a channels-last buffer with explicit padding.
#pragma once

#include "conv/conv.h"

namespace heurcache::HC_ISA::conv {

// Rows and columns count from the image's corner, so those in the padding are negative or too high.
struct Window {
  Index image;
  Index channel, channels;
  Index row, rows;
  Index column, columns;
};

// Pixels land `pixel_stride` apart, and rows `row_stride` apart. Whole vectors are stored, so the
// target needs kLanes floats of slack at its end. If `pixel_stride` is the channel count rounded up
// to whole vectors, the lanes past the last channel are zero or copies of it.
void stage(const Conv& conv, const float* x, const Window& window, float* target,
           Index pixel_stride, Index row_stride);

void fill_zero(float* target, Index count);

// Estimated cycles to stage one pixel.
double staging_cycles(const Conv& conv, Index channels);

}  // namespace heurcache::HC_ISA::conv
