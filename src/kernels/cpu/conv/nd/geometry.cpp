#include "conv/nd/geometry.h"

namespace heurcache::HC_ISA::conv_nd {
namespace {

// Phases and segments without a tap take time and memory too.
constexpr Index kMaxSegmentsPerTap = 64;

Index common_divisor(Index a, Index b) { return b ? common_divisor(b, a % b) : a; }

Index floor_div(Index a, Index b) { return a >= 0 ? a / b : -ceil_div(-a, b); }

bool is_pointwise(const Axis& a) { return a.taps == 1 && a.stride == 1 && !a.pad && a.in == a.out; }

// Makes one long row of several, where the kernel does not tell them apart.
void merge_rows(Conv& conv) {
  Axis &depth = conv.axes[kDepth], &height = conv.axes[kHeight], &width = conv.axes[kWidth];
  if (!is_pointwise(height) || !is_pointwise(width)) return;
  if (width.in == 1) {
    width = height;
  } else if (height.in == 1 || (height.x_stride == width.in * width.x_stride &&
                                height.out_stride == width.in * width.out_stride)) {
    width.in = width.out = width.in * height.in;
  } else {
    return;
  }
  height = depth;
  depth = {};
}

}  // namespace

void Axis::divide(Index new_points, Index new_taps) {
  const Index common = common_divisor(stride, dilation);
  const bool direct = new_points == 1;
  points = new_points;
  segment_taps = new_taps;
  tile = points - segment_taps + 1;
  spacing = direct ? 1 : dilation / common;
  tap_step = direct && !transposed ? 1 : stride / common;
  step = transposed ? 1 : stride;
  phases = transposed ? stride : 1;
  // Phases share their transformed tiles only if their windows start together.
  crop = transposed && !direct ? pad % stride : 0;
  stretches = ceil_div(out + crop, positions(1) * phases);
  segments = ceil_div(ceil_div(taps, tap_step), segment_taps);
  if (transposed) {
    origin = -floor_div((taps - 1) * dilation - pad + crop, stride);
    reach = direct ? ceil_div(pad, stride) - origin + 1 : segments * segment_taps;
  } else {
    const Index remainders = min(tap_step, taps);
    origin = -pad;
    reach = (remainders - 1 + (segments * segment_taps - 1) * tap_step) * dilation + 1;
    segments *= remainders;
  }
}

Segment Axis::segment(Index phase, Index index) const {
  Segment s{};
  if (!transposed) {
    const Index remainders = min(tap_step, taps);
    s.tap = index % remainders + index / remainders * segment_taps * tap_step;
    s.offset = s.tap * dilation;
  } else if (points > 1) {
    s.offset = index * segment_taps;
    s.tap = phase + (ceil_div(taps, stride) - 1 - s.offset) * stride;
  } else {
    const Index candidates = min(tap_step, taps);
    Index first = dilation == 1 ? (phase + pad) % stride : 0;
    while (first < candidates && (first * dilation - pad - phase) % stride) ++first;
    s.tap = first < candidates ? first + index * tap_step : taps;
    s.offset = (phase + pad - s.tap * dilation) / stride - origin;
  }
  // The first point is the first tap alone, and the last point the last tap.
  for (Index i = 0; i < segment_taps; ++i) {
    if (!has_tap(s.tap + (transposed ? -i : i) * tap_step)) continue;
    const unsigned last = 1u << (points - 1);
    s.points |= ((last - 1) & ~1u) | (i == 0) | (i == segment_taps - 1 ? last : 0);
  }
  return s;
}

const char* describe(const ConvNdProblem& p, const Options& options, Conv& conv) {
  for (const Tensor* tensor : {&p.x, &p.w, &p.bias, &p.out}) {
    if (tensor->present() && tensor->dtype != DType::kFloat32) return "needs float32 operands";
  }
  conv.groups = p.groups;
  conv.channels = p.x.shape[1] / p.groups;
  conv.filters = p.out.shape[1] / p.groups;
  conv.x_channel = p.x.strides[1];
  conv.out_channel = p.out.strides[1];
  conv.bias_channel = p.bias.present() ? p.bias.strides[1] : 0;
  conv.w_group = p.w.strides[0] * (p.w.shape[0] / p.groups);
  conv.w_filter = p.w.strides[p.transposed];
  conv.w_channel = p.w.strides[!p.transposed];
  conv.activation = Activator::of(p.activation, p.slope);
  conv.transposed = p.transposed;
  conv.packed = p.packed;
  conv.threads = options.threads;

  Axis& images = conv.axes[kImage];
  images.in = images.out = p.x.shape[0];
  images.x_stride = p.x.strides[0];
  images.out_stride = p.out.strides[0];
  for (int i = 0; i < p.rank; ++i) {
    Axis& a = conv.axes[kAxes - p.rank + i];
    a.in = p.x.shape[2 + i];
    a.out = p.out.shape[2 + i];
    a.taps = p.w.shape[2 + i];
    a.stride = p.stride[i];
    a.dilation = a.taps > 1 ? p.dilation[i] : 1;
    a.pad = p.pad_before[i];
    a.x_stride = p.x.strides[2 + i];
    a.w_stride = p.w.strides[2 + i];
    a.out_stride = p.out.strides[2 + i];
    a.transposed = p.transposed;
    // With one tap, a stride only selects planes or rows of the input.
    if (!p.transposed && a.taps == 1 && !a.pad && i < p.rank - 1 && a.in > a.stride) {
      a.x_stride *= a.stride;
      a.in = ceil_div(a.in, a.stride);
      a.stride = 1;
    }
  }
  merge_rows(conv);
  merge_rows(conv);
  double segments = 1, window = double(conv.channels);
  for (Axis& a : conv.axes) {
    a.divide(1, 1);
    segments *= double(a.phases * a.segments);
    window *= double(a.reach + a.step);
  }
  if (segments > double(kMaxSegmentsPerTap * conv.product(&Axis::taps))) {
    return "most outputs have no terms";
  }
  return window < kMaxExtent ? nullptr : kWindowTooLarge;
}

bool weights_are_finite(const Conv& conv, const float* w) {
  const Axis &depth = conv.axes[kDepth], &height = conv.axes[kHeight], &width = conv.axes[kWidth];
  bool finite = true;
  for (Index row = 0; row < conv.groups * conv.channels; ++row) {
    const float* channel =
        w + row / conv.channels * conv.w_group + row % conv.channels * conv.w_channel;
    for (Index f = 0; f < conv.filters; ++f) {
      for (Index z = 0; z < depth.taps; ++z) {
        for (Index y = 0; y < height.taps; ++y) {
          const float* taps =
              channel + f * conv.w_filter + z * depth.w_stride + y * height.w_stride;
          for (Index x = 0; x < width.taps; ++x) {
            finite &= bool(__builtin_isfinite(taps[x * width.w_stride]));
          }
        }
      }
    }
  }
  return finite;
}

Index Segments::bytes(const Conv& conv) {
  Index count = 0;
  for (const Axis& a : conv.axes) count += a.phases * a.segments;
  return count * Index{sizeof(Segment)};
}

Segments::Segments(const Conv& conv, Segment* memory) {
  for (int i = 0; i < kAxes; ++i) {
    const Axis& a = conv.axes[i];
    of[i] = memory;
    for (Index phase = 0; phase < a.phases; ++phase) {
      for (Index index = 0; index < a.segments; ++index) *memory++ = a.segment(phase, index);
    }
  }
}

}  // namespace heurcache::HC_ISA::conv_nd
