#include "pool/problem.h"

namespace heurcache {

const char* PoolProblem::read(ProblemReader& reader) {
  reader.operands({&x, &out});
  reader.integers("window", window, 2, 0);
  reader.integers("stride", stride, 2, 1);
  reader.integers("dilation", dilation, 2, 1);
  reader.integers("pad_before", pad_before, 2, 0);
  if (const char* refusal = reader.refusal()) return refusal;

  if (!has_axes(x, 4) || !has_axes(out, 4) || !same_sizes(x, out, 2)) return kInconsistent;
  for (int axis : {0, 1}) {
    const char* refusal =
        check_window({window[axis], stride[axis], dilation[axis]}, {pad_before[axis]});
    if (refusal) return refusal;
    if (double(out.shape[2 + axis]) * double(stride[axis]) >= kMaxExtent) return kTooLarge;
  }
  return nullptr;
}

const char* RangePoolProblem::read(ProblemReader& reader) {
  reader.operands({&x, &out});
  reader.integers("window", window, 2, 0);
  reader.integers("stride", stride, 2, 1);
  reader.integers("padding", padding, 2, 0);
  divisor = reader.integer("divisor", 0);
  counts_padding = reader.integer("counts_padding", 0);
  maximum = reader.integer("maximum", 0);
  if (const char* refusal = reader.refusal()) return refusal;

  if (!has_axes(x, 4) || !has_axes(out, 4) || !same_sizes(x, out, 2)) return kInconsistent;
  for (int axis : {0, 1}) {
    const Index size = x.shape[2 + axis], results = out.shape[2 + axis];
    if (const char* refusal =
            check_window({stride[axis], size, results}, {window[axis], padding[axis]}))
      return refusal;
    const bool covers =
        padding[axis] < window[axis] && (results - 1) * stride[axis] < size + padding[axis];
    if (window[axis] && !covers) return kInconsistent;
  }
  return nullptr;
}

}  // namespace heurcache
