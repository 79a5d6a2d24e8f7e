#include "conv/problem.h"

namespace heurcache {
namespace {

const char* check_axis(const ConvProblem& p, int axis) {
  const Index stride = p.stride[axis], dilation = p.dilation[axis];
  const Index before = p.pad_before[axis], after = p.pad_after[axis];
  const Index taps = p.w.shape[2 + axis];
  if (const char* refusal = check_window({taps, stride, dilation}, {before, after})) return refusal;
  const Index slack = p.x.shape[2 + axis] + before + after - (taps - 1) * dilation - 1;
  return slack >= 0 && p.out.shape[2 + axis] == slack / stride + 1 ? nullptr : kInconsistent;
}

}  // namespace

const char* ConvProblem::read(ProblemReader& reader) {
  reader.operands({&x, &w, &bias, &z, &out});
  reader.integers("stride", stride, 2, 1);
  reader.integers("dilation", dilation, 2, 1);
  reader.integers("pad_before", pad_before, 2, 0);
  reader.integers("pad_after", pad_after, 2, 0);
  groups = reader.integer("groups", 1);
  activation = reader.activation();
  slope = reader.real("slope", 0);
  flip = reader.integer("flip", 0);
  packed = reader.integer("packed", 0);
  if (const char* refusal = reader.refusal()) return refusal;

  if (!has_axes(x, 4) || !has_axes(w, 4) || !has_axes(out, 4)) return kInconsistent;
  for (const Tensor* addend : {&bias, &z}) {
    if (addend->present() && !(has_axes(*addend, 4) && same_sizes(*addend, out, 4))) {
      return kInconsistent;
    }
  }
  if (groups < 1 || x.shape[1] % groups || w.shape[0] % groups ||
      x.shape[1] / groups != w.shape[1] || out.shape[0] != x.shape[0] ||
      out.shape[1] != w.shape[0]) {
    return kInconsistent;
  }
  double padded = double(x.shape[0]) * double(x.shape[1]);
  for (int axis : {0, 1}) {
    if (const char* refusal = check_axis(*this, axis)) return refusal;
    padded *= double(x.shape[2 + axis] + pad_before[axis] + pad_after[axis]);
  }
  return padded < kMaxExtent ? nullptr : kTooLarge;
}

}  // namespace heurcache
