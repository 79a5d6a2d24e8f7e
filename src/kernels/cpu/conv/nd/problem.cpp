#include "conv/nd/problem.h"

#include <cstdlib>

namespace heurcache {
namespace {

const char* check_axis(const ConvNdProblem& p, int axis) {
  const Index stride = p.stride[axis], dilation = p.dilation[axis], taps = p.w.shape[2 + axis];
  const Index before = p.pad_before[axis], after = p.pad_after[axis];
  const Index in = p.x.shape[2 + axis], out = p.out.shape[2 + axis];
  const Index after_size = p.transposed ? std::abs(after) : after;
  if (const char* refusal = check_window({taps, stride, dilation}, {before, after_size})) {
    return refusal;
  }
  if (p.bias.present() && out > 1 && p.bias.strides[2 + axis]) return kInconsistent;
  // A transposed convolution's input has the size of the result of an ordinary one on its output.
  const Index slack = (p.transposed ? out : in) + before + after - (taps - 1) * dilation - 1;
  return slack >= 0 && (p.transposed ? in : out) == slack / stride + 1 ? nullptr : kInconsistent;
}

}  // namespace

const char* ConvNdProblem::read(ProblemReader& reader) {
  reader.operands({&x, &w, &bias, &z, &out});
  rank = x.ndim - 2;
  if (rank < 1 || rank > kMaxRank) return kInconsistent;
  reader.integers("stride", stride, rank, 1);
  reader.integers("dilation", dilation, rank, 1);
  reader.integers("pad_before", pad_before, rank, 0);
  reader.integers("pad_after", pad_after, rank, 0);
  groups = reader.integer("groups", 1);
  activation = reader.activation();
  slope = reader.real("slope", 0);
  transposed = reader.integer("transposed", 0);
  packed = reader.integer("packed", 0);
  if (const char* refusal = reader.refusal()) return refusal;

  if (!has_axes(w, x.ndim) || !has_axes(out, x.ndim) || !shaped_like(out, {&bias}) || z.present() ||
      out.shape[0] != x.shape[0] || (bias.present() && out.shape[0] > 1 && bias.strides[0])) {
    return kInconsistent;
  }
  const Index whole = (transposed ? x : out).shape[1], divided = (transposed ? out : x).shape[1];
  if (groups < 1 || whole % groups || divided % groups || w.shape[0] != whole ||
      w.shape[1] != divided / groups) {
    return kInconsistent;
  }
  for (int axis = 0; axis < rank; ++axis) {
    if (const char* refusal = check_axis(*this, axis)) return refusal;
  }
  return nullptr;
}

}  // namespace heurcache
