// The common cases of ops/filter/analysis.py, and the `features` of ops/filter/operator.py.
#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>

#include "filter/problem.h"
#include "runtime/shapes.h"

namespace heurcache {
namespace {

enum Mode { kNone, kFull, kSame, kValid };

// From slowest to fastest, and ties in their own order.
void sort_axes(const Tensor& tensor, int* order) {
  std::iota(order, order + tensor.ndim, 0);
  std::sort(order, order + tensor.ndim, [&](int a, int b) {
    const Index first = std::abs(tensor.strides[a]), second = std::abs(tensor.strides[b]);
    return first != second ? first > second : a < b;
  });
}

void flip_axis(Tensor& tensor, int axis, Index& offset) {
  offset += (tensor.shape[axis] - 1) * tensor.strides[axis];
  tensor.strides[axis] = -tensor.strides[axis];
}

}  // namespace

bool shape_linear_filter(ProblemReader& call, Shaped& shaped) {
  Tensor x, kernel, cval, out;
  call.operands({&x, &kernel, &cval, &out});
  const int count = int(call.integer("count", 0));
  if (count < 1 || count > 3) return false;
  Index axes[3], origins[3], lengths[3];  // The last are those of a separable kernel's factors.
  call.integers("axes", axes, count, 0);
  call.integers("origins", origins, count, 0);
  call.integers("lengths", lengths, count, 0);
  const Index mode = call.integer("mode", kNone);
  const bool flip = call.integer("flip", 0), truncates = call.integer("truncates", 0);
  const bool separable = lengths[0];
  if (call.refusal() || element_count(cval) != 1) return false;
  if (kernel.ndim != (separable ? 1 : mode ? x.ndim : count)) return false;
  if (separable && kernel.shape[0] != std::accumulate(lengths, lengths + count, Index{})) {
    return false;
  }

  Index taps[kMaxDims] = {}, before[kMaxDims] = {}, shape[kMaxDims];
  std::copy_n(x.shape, x.ndim, shape);
  for (int i = 0; i < count; ++i) {
    const Index axis = axes[i];
    if (axis >= x.ndim) return false;
    const Index size = taps[axis] = separable ? lengths[i] : kernel.shape[mode ? axis : i];
    const Index lead = size / 2 + origins[i];
    if (lead < 0 || lead >= size) return false;
    before[axis] = mode == kFull    ? size - 1
                   : mode == kValid ? 0
                   : flip && !mode  ? size - 1 - lead
                                    : lead;
    shape[axis] += ((mode == kFull) - (mode == kValid)) * (size - 1);
  }
  int order[kMaxDims];
  sort_axes(x, order);
  const bool c_order = truncates || mode || std::count(x.strides, x.strides + x.ndim, 0);
  if (!shaped.take_result(out, x.ndim, shape, c_order ? nullptr : order)) return false;

  Tensor& view = shaped.operands[kFilterKernel] = kernel;
  Index& offset = shaped.offsets[kFilterKernel];
  if (!separable) {
    view.ndim = x.ndim;
    for (int axis = 0; axis < x.ndim; ++axis) {
      view.shape[axis] = taps[axis] ? taps[axis] : shape[axis], view.strides[axis] = 0;
    }
    for (int i = 0; i < kernel.ndim; ++i) {
      const int axis = mode ? i : int(axes[i]);
      if (kernel.shape[i] != 1 && kernel.shape[i] != view.shape[axis]) return false;
      view.strides[axis] = kernel.shape[i] > 1 ? kernel.strides[i] : 0;
    }
  }
  for (int i = 0; flip && i < (separable ? 1 : count); ++i) {
    flip_axis(view, separable ? 0 : int(axes[i]), offset);
  }
  shaped.operands[kFilterX] = x;
  shaped.operands[kFilterCval] = cval;
  shaped.operands[kFilterOut] = shaped.result;
  for (Attribute* a = shaped.attributes; a < shaped.attributes + shaped.attribute_count; ++a) {
    if (std::strcmp(a->name, "taps") == 0) std::copy_n(taps, x.ndim, a->integers);
    if (std::strcmp(a->name, "before") == 0) std::copy_n(before, x.ndim, a->integers);
  }

  shaped.place({taps[order[x.ndim - 1]] != 0}, {element_count(shaped.result)});
  shaped.size_count = 1 + 2 * count;
  for (int axis = 0, i = 1; axis < x.ndim; ++axis) {
    if (!taps[axis]) continue;
    shaped.sizes[0] /= shaped.sizes[i] = shape[axis];
    shaped.sizes[count + i++] = taps[axis];
  }
  return true;
}

}  // namespace heurcache
