#include "matmul/problem.h"

namespace heurcache {

const char* MatmulProblem::read(ProblemReader& reader) {
  reader.operands({&a, &b, &out});
  if (const char* refusal = reader.refusal()) return refusal;
  const int ndim = out.ndim, row = ndim - 2, column = ndim - 1;
  const bool fits = ndim >= 2 && has_axes(a, ndim) && has_axes(b, ndim) &&
                    same_sizes(a, out, ndim - 1) && same_sizes(b, out, ndim - 2) &&
                    a.shape[column] == b.shape[row] && b.shape[column] == out.shape[column];
  return fits ? nullptr : kInconsistent;
}

}  // namespace heurcache
