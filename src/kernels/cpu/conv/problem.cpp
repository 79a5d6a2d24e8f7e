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
  return read_attributes(reader);
}

const char* ScaledConvProblem::read(ProblemReader& reader) {
  reader.operands({&x, &w, &bias, &z, &scale, &shift, &out});
  before = reader.activation("before");
  before_slope = reader.real("before_slope", 0);
  if (const char* refusal = read_attributes(reader)) return refusal;
  return has_axes(scale, 2) && same_sizes(scale, x, 2) && shaped_like(scale, {&shift})
             ? nullptr
             : kInconsistent;
}

const char* ExpandDepthwiseProblem::read(ProblemReader& reader) {
  ConvProblem &first = expand, &second = depthwise;
  reader.operands({&first.x, &first.w, &first.bias, &second.w, &second.bias, &second.out});
  first.activation = reader.activation("between");
  first.slope = reader.real("between_slope", 0);
  if (!has_axes(first.x, 4) || !has_axes(first.w, 4)) return kInconsistent;
  // The tensor between them is never stored. It counts as channels-last.
  first.out = {first.x.dtype,
               4,
               {first.x.shape[0], first.w.shape[0], first.x.shape[2], first.x.shape[3]},
               {0, 1}};
  second.x = first.out;
  if (const char* refusal = second.read_attributes(reader)) return refusal;
  for (int axis : {0, 1}) first.stride[axis] = first.dilation[axis] = 1;
  first.groups = 1, first.packed = second.packed, second.packed = false;
  return first.check();
}

const char* ConvProblem::read_attributes(ProblemReader& reader) {
  reader.integers("stride", stride, 2, 1);
  reader.integers("dilation", dilation, 2, 1);
  reader.integers("pad_before", pad_before, 2, 0);
  reader.integers("pad_after", pad_after, 2, 0);
  groups = reader.integer("groups", 1);
  activation = reader.activation();
  slope = reader.real("slope", 0);
  flip = reader.integer("flip", 0);
  packed = reader.integer("packed", 0);
  const char* refusal = reader.refusal();
  return refusal ? refusal : check();
}

const char* ConvProblem::check() const {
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
