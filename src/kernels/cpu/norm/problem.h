// The operators "softmax", "layer_norm" and "group_norm". Every operand has the shape of `out`, so
// `weight` and `bias` have strides of 0 but along one axis. Either may be absent. `out` may be `x`.
// The other fields are the attributes.
#pragma once

#include "runtime/reader.h"

namespace heurcache {

// out = exp(x) / the sum of exp(x) along `axis`.
struct SoftmaxProblem {
  Tensor x, out;
  Index axis;

  const char* read(ProblemReader& reader);
};

// out = (x - mean) / sqrt(variance + eps) * weight + bias, along `axis`.
struct LayerNormProblem {
  Tensor x, weight, bias, out;
  Index axis;
  double eps;

  const char* read(ProblemReader& reader);
};

// The same over each image's groups of channels, and then an activation. The axes are (batch,
// channel, row, column).
struct GroupNormProblem {
  Tensor x, weight, bias, out;
  Index groups;
  double eps;
  Activation activation;
  double slope;

  const char* read(ProblemReader& reader);
};

}  // namespace heurcache
