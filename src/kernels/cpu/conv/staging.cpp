#include "conv/staging.h"

#include "simd/sums.h"

namespace heurcache::HC_ISA::conv {
namespace {

void copy_run(const float* source, Index count, float* target) {
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes) store(target + i, load(source + i));
  if (i < count) store(target + i, load_first(source + i, int(count - i)));
}

// The last, partial vector of a pixel spills into the next pixel. Taking the channels in descending
// order and the pixels in ascending order overwrites every spill.
void transpose_pixels(const float* source, Index channel_stride, Index pixels, Index channels,
                      float* target, Index pixel_stride) {
  for (Index c = (channels - 1) / kLanes * kLanes; c >= 0; c -= kLanes) {
    for (Index p = 0; p < pixels; p += kLanes) {
      const int count = lanes_left(pixels - p);
      Floats square[kLanes];
      load_transposed(source + c * channel_stride + p, channel_stride, lanes_left(channels - c),
                      count, square);
      HC_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        if (i < count) store(target + (p + i) * pixel_stride + c, square[i]);
      }
    }
  }
}

void copy_pixels(const float* source, const Strides& x, Index pixels, Index channels, float* target,
                 Index pixel_stride) {
  if (x.channel == 1 && x.column == channels && pixel_stride == channels) {
    copy_run(source, pixels * channels, target);
  } else if (x.channel == 1) {
    for (Index p = 0; p < pixels; ++p) {
      copy_run(source + p * x.column, channels, target + p * pixel_stride);
    }
  } else if (x.column == 1) {
    transpose_pixels(source, x.channel, pixels, channels, target, pixel_stride);
  } else {
    for (Index c = (channels - 1) / kLanes * kLanes; c >= 0; c -= kLanes) {
      for (Index p = 0; p < pixels; ++p) {
        store(target + p * pixel_stride + c,
              gather(source + c * x.channel + p * x.column, x.channel, lanes_left(channels - c)));
      }
    }
  }
}

// Copies pixels that lie inside the image, from `row` and `column` on.
void stage_pixels(const Conv& conv, const Operands& operands, const Window& window, Index row,
                  Index column, Index pixels, float* target, Index pixel_stride) {
  const float* source = operands.x + conv.x.at(window.image, window.channel, row, column);
  const Index channels = window.channels, first = window.channel;
  Index step = conv.x.column;
  if (!conv.scaled || conv.x.channel != 1) {
    copy_pixels(source, conv.x, pixels, channels, target, pixel_stride);
    if (!conv.scaled) return;
    source = target, step = pixel_stride;
  }
  const Scaling scaling(conv, operands, window.image);
  for (Index p = 0; p < pixels; ++p, source += step, target += pixel_stride) {
    for_vectors(channels, [&](Index c, int lanes) HC_LAMBDA {
      store_first(target + c, scaling(load_strided(source + c, 1, lanes), first + c, lanes), lanes);
    });
    conv.before.bend(target, channels);
  }
}

}  // namespace

void fill_zero(float* target, Index count) {
  if (count > 0) __builtin_memset(target, 0, count * kFloatBytes);
}

void stage(const Conv& conv, const Operands& operands, const Window& window, float* target,
           Index pixel_stride, Index row_stride) {
  const Index left = min(max<Index>(-window.column, 0), window.columns);
  const Index inside = min(conv.columns.in - window.column, window.columns) - left;
  const Index width = window.columns * pixel_stride;
  const bool one_run = inside == window.columns && row_stride == width && window.row >= 0 &&
                       window.row + window.rows <= conv.rows.in &&
                       conv.x.row == inside * conv.x.column;
  if (one_run) {
    return stage_pixels(conv, operands, window, window.row, window.column, window.rows * inside,
                        target, pixel_stride);
  }
  for (Index row = window.row; row < window.row + window.rows; ++row, target += row_stride) {
    if (row < 0 || row >= conv.rows.in || inside <= 0) {
      fill_zero(target, width);
      continue;
    }
    fill_zero(target, left * pixel_stride);
    stage_pixels(conv, operands, window, row, window.column + left, inside,
                 target + left * pixel_stride, pixel_stride);
    const Index filled = (left + inside) * pixel_stride;
    fill_zero(target + filled, width - filled);
  }
}

double staging_cycles(const Conv& conv, Index channels) {
  if (conv.x.channel == 1 && conv.x.column == channels) return 2.0 * channels / kLanes;
  const double vectors = double(ceil_div(channels, kLanes));
  return vectors * (conv.x.channel == 1 ? 2.5 : conv.x.column == 1 ? 5.0 : 1.5 * kLanes);
}

}  // namespace heurcache::HC_ISA::conv
