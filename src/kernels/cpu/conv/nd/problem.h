// The operator "conv_nd": out = activation(convolution of x with w + bias), over one to three axes,
// transposed or not.
#pragma once

#include "runtime/reader.h"

namespace heurcache {

// The operands are those of "conv", with `rank` axes after the batch and the channels. `z` is
// absent, and `bias` varies only along the channels. If `transposed`, the first axes of `w` are
// (in, out / groups), and padding is what is cut from the result; `pad_after` may then be negative.
struct ConvNdProblem {
  static constexpr int kMaxRank = 3;

  Tensor x, w, bias, z, out;
  int rank;
  Index stride[kMaxRank], dilation[kMaxRank], pad_before[kMaxRank], pad_after[kMaxRank];
  Index groups;
  Activation activation;
  double slope;  // Of a leaky ReLU.
  bool transposed;
  bool packed;  // The weight operand is what NativeKernel::pack wrote, and not `w`.

  const char* read(ProblemReader& reader);
};

}  // namespace heurcache
