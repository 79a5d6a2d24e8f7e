#include "conv/conv.h"

#include "simd/nest.h"

namespace heurcache::HC_ISA::conv {
namespace {

Strides strides_of(const Tensor& tensor) {
  if (!tensor.present()) return {};
  return {tensor.strides[0], tensor.strides[1], tensor.strides[2], tensor.strides[3]};
}

Axis axis_of(const ConvProblem& p, int i) {
  const Index taps = p.w.shape[2 + i], dilation = taps > 1 ? p.dilation[i] : 1;
  return {p.x.shape[2 + i], p.out.shape[2 + i], taps, p.stride[i], dilation, p.pad_before[i]};
}

// With one tap and no padding, a stride only selects a view of the input.
void fold_stride(Axis& axis, Index& x_stride) {
  if (axis.taps > 1 || axis.reads_padding()) return;
  x_stride *= axis.stride;
  axis.in = axis.out;
  axis.stride = 1;
}

}  // namespace

const char* describe(const ConvProblem& p, const Options& options, Conv& conv) {
  if (!all_float32(p.x, p.w, p.bias, p.z, p.scale, p.shift, p.out)) return kNeedsFloat32;
  conv.batch = p.x.shape[0];
  conv.channels = p.x.shape[1];
  conv.filters = p.w.shape[0];
  conv.groups = p.groups;
  conv.rows = axis_of(p, 0);
  conv.columns = axis_of(p, 1);
  conv.x = strides_of(p.x);
  conv.w = strides_of(p.w);
  conv.bias = strides_of(p.bias);
  conv.z = strides_of(p.z);
  conv.out = strides_of(p.out);
  conv.activation = Activator::of(p.activation, p.slope);
  conv.has_bias = p.bias.present();
  conv.has_z = p.z.present();
  conv.packed = p.packed;
  conv.threads = options.threads;
  conv.scaled = p.scale.present();
  conv.has_shift = p.shift.present();
  conv.scale = strides_of(p.scale);
  conv.shift = strides_of(p.shift);
  conv.before = Activator::of(p.before, p.before_slope);
  conv.w_origin = 0;
  if (p.flip) {
    conv.w_origin = conv.w.at(0, 0, conv.rows.taps - 1, conv.columns.taps - 1);
    conv.w.row = -conv.w.row;
    conv.w.column = -conv.w.column;
  }
  if (conv.channels == 1) conv.x.channel = 1;
  // Below this, no size of a staged window can overflow.
  if (double(conv.rows.span(2)) * double(conv.columns.span(16)) * double(conv.channels) >=
      kMaxExtent) {
    return "the kernel's window is too large";
  }
  fold_stride(conv.rows, conv.x.row);
  fold_stride(conv.columns, conv.x.column);
  return nullptr;
}

}  // namespace heurcache::HC_ISA::conv
