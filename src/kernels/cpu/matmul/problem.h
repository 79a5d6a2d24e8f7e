// The operator "matmul": a batch of matrix products. It has no attributes.
#pragma once

#include "runtime/reader.h"

namespace heurcache {

// `a` is (..., m, k), `b` is (..., k, n) and `out` is (..., m, n). All have the same batch axes: a
// broadcast operand has zero strides there.
struct MatmulProblem {
  Tensor a, b, out;

  const char* read(ProblemReader& reader);
};

enum MatmulOperand { kMatmulA, kMatmulB, kMatmulOut, kMatmulQuant };

}  // namespace heurcache
