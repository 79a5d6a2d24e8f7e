#include "norm/problem.h"

namespace heurcache {
namespace {

// Checks the shapes, and that `weight` and `bias` vary only along `axis`.
const char* check(const Tensor& x, const Tensor& weight, const Tensor& bias, const Tensor& out,
                  Index axis) {
  if (!x.present() || !shaped_like(out, {&x, &weight, &bias}) || axis < 0 || axis >= x.ndim) {
    return kInconsistent;
  }
  for (const Tensor* vector : {&weight, &bias}) {
    for (int i = 0; i < vector->ndim; ++i) {
      if (i != axis && vector->shape[i] > 1 && vector->strides[i]) return kInconsistent;
    }
  }
  return nullptr;
}

}  // namespace

const char* SoftmaxProblem::read(ProblemReader& reader) {
  reader.operands({&x, &out});
  axis = reader.integer("axis", 0);
  if (const char* refusal = reader.refusal()) return refusal;
  return check(x, {}, {}, out, axis);
}

const char* LayerNormProblem::read(ProblemReader& reader) {
  reader.operands({&x, &weight, &bias, &out});
  axis = reader.integer("axis", 0);
  eps = reader.real("eps", 0);
  if (const char* refusal = reader.refusal()) return refusal;
  return check(x, weight, bias, out, axis);
}

const char* GroupNormProblem::read(ProblemReader& reader) {
  reader.operands({&x, &weight, &bias, &out});
  groups = reader.integer("groups", 1);
  eps = reader.real("eps", 0);
  activation = reader.activation();
  slope = reader.real("slope", 0);
  if (const char* refusal = reader.refusal()) return refusal;
  if (!has_axes(x, 4) || groups < 1 || x.shape[1] % groups) return kInconsistent;
  return check(x, weight, bias, out, 1);
}

}  // namespace heurcache
