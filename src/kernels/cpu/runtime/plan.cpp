// The door to every planner. Problems are checked here once, so that no kernel has to.
#include <cmath>
#include <cstring>
#include <initializer_list>

#include "abi.h"
#include "runtime/isa.h"

namespace heurcache {
namespace {

constexpr const char* kTooLarge = "a size or an offset is too large for the native kernels";
constexpr const char* kInconsistent = "the shapes do not fit together";

// Sizes are multiplied as doubles, which cannot wrap and are exact far beyond kMaxExtent.
const char* check_tensor(const Tensor& tensor, int ndim) {
  if (!tensor.present() || tensor.ndim != ndim) return kInconsistent;
  double size = 1, span = 0;
  for (int axis = 0; axis < ndim; ++axis) {
    if (tensor.shape[axis] < 1) return "an axis is empty";
    size *= double(tensor.shape[axis]);
    span += std::fabs(double(tensor.strides[axis])) * double(tensor.shape[axis]);
  }
  return size < kMaxExtent && span < kMaxExtent ? nullptr : kTooLarge;
}

bool same_axes(const Tensor& a, const Tensor& b, int count) {
  return std::memcmp(a.shape, b.shape, count * sizeof(Index)) == 0;
}

const char* check_window(const ConvProblem& p, int axis) {
  // Below this, the product of any two of them fits with room to spare.
  constexpr Index kLimit = Index{1} << 20;
  const Index stride = p.stride[axis], dilation = p.dilation[axis];
  const Index before = p.pad_before[axis], after = p.pad_after[axis];
  const Index taps = p.w.shape[2 + axis];
  if (stride < 1 || dilation < 1 || before < 0 || after < 0) return kInconsistent;
  for (Index value : {stride, dilation, before, after, taps}) {
    if (value > kLimit) return kTooLarge;
  }
  const Index slack = p.x.shape[2 + axis] + before + after - (taps - 1) * dilation - 1;
  return slack >= 0 && p.out.shape[2 + axis] == slack / stride + 1 ? nullptr : kInconsistent;
}

const char* check(const ConvProblem& p) {
  for (const Tensor* tensor : {&p.x, &p.w, &p.out}) {
    if (const char* reason = check_tensor(*tensor, 4)) return reason;
  }
  for (const Tensor* addend : {&p.bias, &p.z}) {
    if (!addend->present()) continue;
    if (const char* reason = check_tensor(*addend, 4)) return reason;
    if (!same_axes(*addend, p.out, 4)) return kInconsistent;
  }
  if (p.groups < 1 || p.x.shape[1] % p.groups || p.w.shape[0] % p.groups ||
      p.x.shape[1] / p.groups != p.w.shape[1] || p.out.shape[0] != p.x.shape[0] ||
      p.out.shape[1] != p.w.shape[0]) {
    return kInconsistent;
  }
  double padded = double(p.x.shape[0]) * double(p.x.shape[1]);
  for (int axis : {0, 1}) {
    if (const char* reason = check_window(p, axis)) return reason;
    padded *= double(p.x.shape[2 + axis] + p.pad_before[axis] + p.pad_after[axis]);
  }
  return padded < kMaxExtent ? nullptr : kTooLarge;
}

const char* check(const MatmulProblem& p) {
  const int ndim = p.out.ndim, row = ndim - 2, column = ndim - 1;
  if (ndim < 2 || ndim > kMaxDims) return kInconsistent;
  for (const Tensor* tensor : {&p.a, &p.b, &p.out}) {
    if (const char* reason = check_tensor(*tensor, ndim)) return reason;
  }
  const bool fits = same_axes(p.a, p.out, ndim - 1) && same_axes(p.b, p.out, ndim - 2) &&
                    p.a.shape[column] == p.b.shape[row] && p.b.shape[column] == p.out.shape[column];
  return fits ? nullptr : kInconsistent;
}

template <class Problem, class Planner>
const char* plan_with(Planner* TableEntry::* member, const char* name, const char* isa,
                      const Problem& problem, Options options, Plan& plan) {
  const TableEntry* entry = find_table(isa);
  if (!entry) return "this machine cannot run that instruction set";
  while (entry->name && !(entry->*member && std::strcmp(entry->name, name) == 0)) ++entry;
  if (!entry->name) return "there is no native kernel of that name";
  if (options.threads < 1) return "the thread count must be at least 1";
  if (options.threads > kMaxThreads) options.threads = kMaxThreads;
  if (const char* reason = check(problem)) return reason;
  plan = Plan{};
  return (entry->*member)(problem, options, plan);
}

}  // namespace

Index Options::get(const char* name, Index otherwise) const {
  for (int i = 0; i < count; ++i) {
    if (std::strcmp(names[i], name) == 0) return values[i];
  }
  return otherwise;
}

const char* plan_conv(const char* name, const char* isa, const ConvProblem& problem,
                      const Options& options, Plan& plan) {
  return plan_with(&TableEntry::conv, name, isa, problem, options, plan);
}

const char* plan_matmul(const char* name, const char* isa, const MatmulProblem& problem,
                        const Options& options, Plan& plan) {
  return plan_with(&TableEntry::matmul, name, isa, problem, options, plan);
}

}  // namespace heurcache
