// The common cases of ops/matmul/analysis.py, and the `features` of ops/matmul/operator.py.
#include <algorithm>
#include <cstdlib>

#include "matmul/problem.h"
#include "runtime/shapes.h"

namespace heurcache {
namespace {

void insert_axis(Tensor& tensor, int place, Index stride) {
  for (int axis = tensor.ndim++; axis > place; --axis) {
    tensor.shape[axis] = tensor.shape[axis - 1];
    tensor.strides[axis] = tensor.strides[axis - 1];
  }
  tensor.shape[place] = 1;
  tensor.strides[place] = stride;
}

void transpose(Tensor& tensor) {
  std::swap(tensor.shape[tensor.ndim - 2], tensor.shape[tensor.ndim - 1]);
  std::swap(tensor.strides[tensor.ndim - 2], tensor.strides[tensor.ndim - 1]);
}

// Copies the three tensors, which have equal ranks, with the batch of the last. Neighbouring batch
// axes are merged wherever every operand steps through them evenly.
void merge_batch(const Tensor* tensors, Tensor* views) {
  const int rank = tensors[0].ndim - 2;
  int ndim = 0;
  for (int axis = 0; axis < rank + 2; ++axis) {
    const Index size = tensors[kMatmulOut].shape[axis];
    const bool batch = axis < rank;
    if (batch && size == 1 && rank > 1) continue;
    Index steps[3];
    bool merges = batch && ndim > 0;
    for (int i = 0; i < 3; ++i) {
      steps[i] = batch && tensors[i].shape[axis] == 1 ? 0 : tensors[i].strides[axis];
      merges = merges && views[i].strides[ndim - 1] == size * steps[i];
    }
    ndim += !merges;
    for (int i = 0; i < 3; ++i) {
      Index& length = views[i].shape[ndim - 1];
      length = merges ? length * size : batch ? size : tensors[i].shape[axis];
      views[i].strides[ndim - 1] = steps[i];
      views[i].dtype = tensors[i].dtype;
      views[i].ndim = ndim;
    }
  }
}

bool by_rows(const Tensor& t) {
  return std::abs(t.strides[t.ndim - 1]) <= std::abs(t.strides[t.ndim - 2]);
}

bool is_shared(const Tensor& t, Index count) {
  return count > 1 && std::count(t.strides, t.strides + t.ndim - 2, 0) == t.ndim - 2;
}

}  // namespace

bool shape_matmul(ProblemReader& call, Shaped& shaped) {
  Tensor tensors[3];
  auto& [a, b, out] = tensors;
  call.operands({&a, &b, &out});
  const bool transpose_a = call.integer("transpose_a", 0);
  const bool transpose_b = call.integer("transpose_b", 0);
  if (call.refusal() || a.ndim == 0 || b.ndim == 0) return false;

  const bool a_is_vector = a.ndim == 1, b_is_vector = b.ndim == 1;
  if (a_is_vector) insert_axis(a, 0, a.shape[0]);
  if (b_is_vector) insert_axis(b, 1, 1);
  if (transpose_a && !a_is_vector) transpose(a);
  if (transpose_b && !b_is_vector) transpose(b);
  while (a.ndim < b.ndim) insert_axis(a, 0, 0);
  while (b.ndim < a.ndim) insert_axis(b, 0, 0);
  const int rank = a.ndim - 2;
  const Index m = a.shape[rank], k = a.shape[rank + 1], n = b.shape[rank + 1];
  if (b.shape[rank] != k) return false;

  Index shape[kMaxDims];
  int ndim = 0;
  for (; ndim < rank; ++ndim) {
    const Index p = a.shape[ndim], q = b.shape[ndim];
    if (p != q && p != 1 && q != 1) return false;
    shape[ndim] = std::max(p, q);
  }
  if (!a_is_vector) shape[ndim++] = m;
  if (!b_is_vector) shape[ndim++] = n;
  if (!shaped.take_result(out, ndim, shape, nullptr)) return false;
  out = shaped.result;
  if (b_is_vector) insert_axis(out, out.ndim, 1);
  if (a_is_vector) insert_axis(out, out.ndim - 1, n);

  const Tensor* views = shaped.operands;
  merge_batch(tensors, shaped.operands);
  const Index count = element_count(out) / (m * n);
  shaped.place({by_rows(a), by_rows(b), is_shared(views[kMatmulA], count),
                is_shared(views[kMatmulB], count), m == 1, n == 1},
               {count, m, k, n});
  return true;
}

}  // namespace heurcache
