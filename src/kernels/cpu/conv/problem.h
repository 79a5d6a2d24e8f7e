// The operator "conv": out = activation(correlation of x with w + bias + z).
#pragma once

#include "runtime/reader.h"

namespace heurcache {

// Every tensor has four axes in the order (batch, channel, row, column), whatever its order in
// memory; those of `w` are (out, in / groups, row, column). `bias` and `z` have the shape of `out`,
// so a bias per channel has three zero strides. Either may be absent. The other fields are the
// attributes of the same names.
struct ConvProblem {
  Tensor x, w, bias, z, out;
  Index stride[2];
  Index dilation[2];
  Index pad_before[2];  // Top, left.
  Index pad_after[2];   // Bottom, right.
  Index groups;
  Activation activation;
  double slope;  // Of a leaky ReLU.
  bool flip;     // Reverse the rows and columns of `w`.
  bool packed;   // The weight operand is what NativeKernel::pack wrote, and not `w`.

  const char* read(ProblemReader& reader);
};

enum ConvOperand { kConvX, kConvW, kConvBias, kConvZ, kConvOut, kConvQuant };

}  // namespace heurcache
