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

  // Only those of a ScaledConvProblem are present.
  Tensor scale, shift;
  Activation before;
  double before_slope;

  const char* read(ProblemReader& reader);
  // For an operator that has read the operands itself.
  const char* read_attributes(ProblemReader& reader);
  const char* check() const;
};

// The operator "scaled_conv": the same, on before(x * scale + shift). The padding is still zero.
// `scale` and `shift` have the axes (batch, channel), and come before `out` among the operands.
// `shift` may be absent.
struct ScaledConvProblem : ConvProblem {
  const char* read(ProblemReader& reader);
};

enum ScaledConvOperand { kScaledScale = 4, kScaledShift, kScaledOut };

// The operator "expand_depthwise": a 1x1 convolution with the activation "between", and then a
// depthwise one, which has the other attributes. Only the first one's weights may be packed.
struct ExpandDepthwiseProblem {
  ConvProblem expand, depthwise;

  const char* read(ProblemReader& reader);
};

enum ExpandOperand { kExpandTaps = 3, kExpandTapsBias, kExpandOut };

enum ConvOperand { kConvX, kConvW, kConvBias, kConvZ, kConvOut, kConvQuant };

}  // namespace heurcache
