// The operators "resize" and "pad". The fields after the tensors are the attributes.
#pragma once

#include "runtime/reader.h"

namespace heurcache {

// Both tensors have the axes (batch, channel, row, column). Along an axis, result i lies at
// (i + centre) * step in the input, in float32. It is the pixel there; or, if `linear`, it is
// interpolated at that place less `centre`.
struct ResizeProblem {
  Tensor x, out;
  double step[2];  // "row_step" and "column_step".
  double centre;
  bool linear;

  const char* read(ProblemReader& reader);
};

enum class PadMode : int { kConstant, kReflect, kReplicate, kCircular };

// `x` starts at `before` in `out`. The modes are PyTorch's, and repeat for padding of any width.
struct PadProblem {
  Tensor x, out;
  Index before[kMaxDims];
  PadMode mode;
  double value;

  const char* read(ProblemReader& reader);
};

}  // namespace heurcache
