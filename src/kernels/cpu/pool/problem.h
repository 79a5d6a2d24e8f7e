// The operator "max_pool": each result is the largest value in its window, or NaN if there is one.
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

enum PoolOperand { kPoolX, kPoolOut };

}  // namespace heurcache
