// The operators "max_pool" and "range_pool". A maximum is NaN if its window has one.
#pragma once

#include "runtime/reader.h"

namespace heurcache {

// Both tensors have the axes (batch, channel, row, column), in any order in memory. The shape of
// `out` says how many windows there are. What a window covers outside `x` is ignored, and a window
// that covers nothing else gives minus infinity. The other fields are the attributes.
struct PoolProblem {
  Tensor x, out;
  Index window[2];
  Index stride[2];
  Index dilation[2];
  Index pad_before[2];  // Top, left.

  const char* read(ProblemReader& reader);
};

// The average, or the maximum, of windows with no gaps. Along an axis whose `window` is 0 they
// adapt: they divide the input among the results, rounded outwards. Each must cover some of `x`. A
// `divisor` of 0 stands for a window's pixels, and those of the padding too if `counts_padding`.
struct RangePoolProblem {
  Tensor x, out;
  Index window[2];
  Index stride[2];
  Index padding[2];  // On both sides.
  Index divisor;
  bool counts_padding, maximum;

  const char* read(ProblemReader& reader);
};

enum PoolOperand { kPoolX, kPoolOut };

}  // namespace heurcache
