// The common cases of ops/conv/analysis.py, and the `features` of ops/conv/operator.py.
#include <algorithm>
#include <cstdlib>

#include "conv/problem.h"
#include "runtime/shapes.h"

namespace heurcache {
namespace {

// By layout and by rank from 2: the caller's axis for batch, channel, row and column, or -1.
constexpr int kAxes[2][3][4] = {{{-1, -1, 0, 1}, {-1, 0, 1, 2}, {0, 1, 2, 3}},
                                {{-1, -1, 0, 1}, {-1, 2, 0, 1}, {0, 3, 1, 2}}};

Tensor with_four_axes(const Tensor& given, const int* axes) {
  Tensor view{given.dtype, 4, {}, {}};
  for (int i = 0; i < 4; ++i) {
    view.shape[i] = axes[i] < 0 ? 1 : given.shape[axes[i]];
    view.strides[i] = axes[i] < 0 ? element_count(given) : given.strides[axes[i]];
  }
  return view;
}

bool stored_channels_last(const Tensor& x) {
  const Index channel = std::abs(x.strides[1]), row = std::abs(x.strides[2]);
  const Index column = std::abs(x.strides[3]);
  if (x.shape[1] > 1 && x.shape[2] * x.shape[3] > 1) {
    return channel > 0 && (x.shape[2] == 1 || channel < row) &&
           (x.shape[3] == 1 || channel < column);
  }
  return channel > 0 && channel <= column && channel < row;
}

}  // namespace

bool shape_conv(ProblemReader& call, Shaped& shaped) {
  Tensor given_x, given_w, bias, z, out;
  Index stride[2], dilation[2], before[2], after[2];
  call.operands({&given_x, &given_w, &bias, &z, &out});
  call.integers("stride", stride, 2, 1);
  call.integers("dilation", dilation, 2, 1);
  call.integers("pad_before", before, 2, 0);
  call.integers("pad_after", after, 2, 0);
  const bool same = call.integer("same", 0), flip = call.integer("flip", 0);
  const bool nhwc = call.integer("nhwc", 0);
  Index groups = call.integer("groups", 1);
  if (call.refusal() || given_x.ndim < 2 || given_x.ndim > 4) return false;

  const Tensor& x = shaped.operands[kConvX] =
      with_four_axes(given_x, kAxes[nhwc][given_x.ndim - 2]);
  Tensor& w = shaped.operands[kConvW] = given_w;
  const Index channels = x.shape[1];
  if (given_w.ndim == 2 && (groups == 1 || groups == channels)) {
    groups = channels;
    w = {w.dtype, 4, {channels, 1, w.shape[0], w.shape[1]}, {0, 0, w.strides[0], w.strides[1]}};
  }
  if (w.ndim != 4 || w.shape[0] % groups || channels % groups || w.shape[1] != channels / groups) {
    return false;
  }

  Index sizes[4] = {x.shape[0], w.shape[0]};
  for (int i : {0, 1}) {
    const Index length = x.shape[2 + i], taps = w.shape[2 + i];
    if (check_window({taps, stride[i], dilation[i]}, {before[i], after[i]})) return false;
    const Index reach = (taps - 1) * dilation[i] + 1;
    if (same) {
      const Index total = std::max<Index>((length - 1) / stride[i] * stride[i] + reach - length, 0);
      before[i] = (total + flip) / 2;
      after[i] = total - before[i];
    }
    if (before[i] + length + after[i] < reach) return false;
    sizes[2 + i] = (before[i] + length + after[i] - reach) / stride[i] + 1;
    if (flip) {
      shaped.offsets[kConvW] += (taps - 1) * w.strides[2 + i];
      w.strides[2 + i] *= -1;
    }
  }

  const int ndim = std::max(given_x.ndim, given_w.ndim == 4 ? 3 : 2);
  const int* axes = kAxes[nhwc][ndim - 2];
  Index shape[4];
  int order[4], ordered = 0;
  for (int i : {0, 2, 3, 1}) {
    if (axes[i] < 0) continue;
    shape[axes[i]] = sizes[i];
    order[ordered++] = axes[i];
  }
  const bool reordered = !nhwc && stored_channels_last(x);
  if (!shaped.take_result(out, ndim, shape, reordered ? order : nullptr)) return false;
  shaped.operands[kConvOut] = with_four_axes(shaped.result, axes);
  if (z.present()) {
    if (z.ndim != ndim || !same_sizes(z, shaped.result, ndim)) return false;
    shaped.operands[kConvZ] = with_four_axes(z, axes);
  }
  if (bias.present()) {
    const bool single = element_count(bias) == 1;
    if (bias.ndim > 1 || !(single || bias.shape[0] == sizes[1])) return false;
    const Index step = single ? sizes[1] == 1 : bias.strides[0];
    shaped.operands[kConvBias] = {
        bias.dtype, 4, {sizes[0], sizes[1], sizes[2], sizes[3]}, {0, step, 0, 0}};
  }

  shaped.set("pad_before", {before[0], before[1]});
  shaped.set("pad_after", {after[0], after[1]});
  shaped.set("groups", {groups});
  const Index rows = w.shape[2], columns = w.shape[3], small = std::max(rows, columns) <= 7;
  shaped.place(
      {groups == channels, groups > 1, small * rows, small * columns, x.strides[1] < x.strides[3]},
      {sizes[0], groups, w.shape[1], sizes[1] / groups, sizes[2], sizes[3], rows, columns});
  return true;
}

}  // namespace heurcache
