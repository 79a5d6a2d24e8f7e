#include "matmul/products.h"

#include "simd/quant.h"

namespace heurcache::HC_ISA {
namespace {

// An axis of one element can have any stride, so it gets 1, which selects the fast paths.
View matrix_of(const Tensor& tensor) {
  const int row = tensor.ndim - 2, column = tensor.ndim - 1;
  return {nullptr, tensor.dtype, tensor.shape[row] == 1 ? 1 : tensor.strides[row],
          tensor.shape[column] == 1 ? 1 : tensor.strides[column]};
}

bool fold_into_rows(Products& p, const BatchAxis& axis) {
  View &a = p.layout.a, &out = p.layout.out;
  if (axis.b != 0) return false;
  if (p.m == 1) a.row = axis.a, out.row = axis.out;
  if (axis.a != p.m * a.row || axis.out != p.m * out.row) return false;
  p.m *= axis.size;
  return true;
}

}  // namespace

Products simplify(const MatmulProblem& problem, bool fold) {
  const int ndim = problem.out.ndim;
  Products p{};
  p.m = problem.a.shape[ndim - 2], p.k = problem.a.shape[ndim - 1], p.n = problem.b.shape[ndim - 1];
  p.layout = {matrix_of(problem.a), matrix_of(problem.b), matrix_of(problem.out)};
  p.count = 1;
  BatchAxis fastest_first[kMaxDims];
  for (int i = ndim - 3; i >= 0; --i) {
    const BatchAxis axis{problem.out.shape[i], problem.a.strides[i], problem.b.strides[i],
                         problem.out.strides[i]};
    if (axis.size == 1 || (fold && fold_into_rows(p, axis))) continue;
    p.count *= axis.size;
    BatchAxis* inner = p.axes ? &fastest_first[p.axes - 1] : nullptr;
    if (inner && axis.a == inner->size * inner->a && axis.b == inner->size * inner->b &&
        axis.out == inner->size * inner->out) {
      inner->size *= axis.size;
    } else {
      fastest_first[p.axes++] = axis;
    }
  }
  if (p.axes == 0) fastest_first[p.axes++] = {1, 0, 0, 0};
  for (int i = 0; i < p.axes; ++i) p.batch[i] = fastest_first[p.axes - 1 - i];
  return p;
}

const char* check_wide_floats(const MatmulProblem& problem) {
  const DType dtype = problem.out.dtype;
  const bool wide = dtype == DType::kFloat32 || dtype == DType::kFloat64;
  if (wide && problem.a.dtype == dtype && problem.b.dtype == dtype) return nullptr;
  return "needs float32 or float64 throughout";
}

const char* check_types(const MatmulProblem& problem) {
  const DType a = problem.a.dtype, b = problem.b.dtype, sum = sum_type(problem.out.dtype);
  const bool floats = sum == DType::kFloat32 || sum == DType::kFloat64;
  const bool known = floats || (is_8_bit(a) && is_8_bit(b));
  if (known && sum_type(a) == sum && sum_type(b) == sum) return nullptr;
  return "needs 8-bit integers, or float64, or floats of at most 32 bits, throughout";
}

}  // namespace heurcache::HC_ISA
