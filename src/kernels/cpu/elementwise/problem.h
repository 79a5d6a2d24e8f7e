// The operator "elementwise": out = activation(operation(a, b) + c).
#pragma once

#include "runtime/reader.h"

namespace heurcache {

// The values of the attribute "operation". The maximum and the minimum pass NaN through.
enum class Operation : int { kMultiply, kAdd, kSubtract, kDivide, kMaximum, kMinimum, kFirst };

// Every operand has the shape of `out`. `c` may be absent, and so may `b`, which makes the
// operation kFirst: `a` alone. `out` may be any input that has the same strides.
struct ElementwiseProblem {
  Tensor a, b, c, out;
  Operation operation;
  Activation activation;
  double slope;

  const char* read(ProblemReader& reader);
};

}  // namespace heurcache
