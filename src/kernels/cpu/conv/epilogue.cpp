#include "conv/epilogue.h"

#include "simd/strided.h"

namespace heurcache::HC_ISA::conv {
namespace {

// A line of the output, along the channels or along a row, with the addends that match it.
struct Line {
  float* out;
  const float *bias, *z;
  Index out_step, bias_step, z_step;
  Activator activation;

  HC_INLINE Line(const Conv& conv, const Operands& operands, Index Strides::* along, Index image,
                 Index filter, Index row, Index column)
      : out(operands.out + conv.out.at(image, filter, row, column)),
        bias(conv.has_bias ? operands.bias + conv.bias.at(image, filter, row, column) : kNoBias),
        z(conv.has_z ? operands.z + conv.z.at(image, filter, row, column) : nullptr),
        out_step(conv.out.*along),
        bias_step(conv.bias.*along),
        z_step(conv.z.*along),
        activation(conv.activation) {}

  HC_INLINE void move(const Conv& conv, Index Strides::* along) {
    out += conv.out.*along;
    bias += conv.bias.*along;
    if (z) z += conv.z.*along;
  }

  HC_INLINE void write_all(Index count, const float* sums) const {
    Index i = 0;
    if (out_step == 1 && bias_step == 0 && !z) {
      const Floats addend = splat(*bias);
      for (; i + kLanes <= count; i += kLanes) {
        store(out + i, activation.clamped(load(sums + i) + addend));
      }
    }
    for (; i < count; i += kLanes) {
      const int lanes = lanes_left(count - i);
      Floats sum = load(sums + i) + load_strided(bias + i * bias_step, bias_step, lanes);
      if (z) sum += load_strided(z + i * z_step, z_step, lanes);
      sum = out_step == 1 ? activation.clamped(sum) : activation(sum);
      store_strided(out + i * out_step, out_step, sum, lanes);
    }
    if (out_step == 1) activation.bend(out, count);
  }
};

bool channels_last_output(const Conv& conv) { return conv.out.channel == 1 && conv.filters > 1; }

void finish_by_pixel(const Conv& conv, Line line, Index filters, Index pixels, const float* sums,
                     Index pixel_stride) {
  for (Index p = 0; p < pixels; ++p, line.move(conv, &Strides::column)) {
    line.write_all(filters, sums + p * pixel_stride);
  }
}

// Transposes a stretch of pixels at a time, so that each filter's row is written in one go.
void finish_by_filter(const Conv& conv, const Operands& operands, const Patch& patch, Index row,
                      Index pixels, const float* sums, Index pixel_stride) {
  constexpr Index kStretch = 128;
  alignas(64) float lines[kLanes][kStretch];
  for (Index f = 0; f < patch.filters; f += kLanes) {
    for (Index first = 0; first < pixels; first += kStretch) {
      const Index count = min(kStretch, pixels - first);
      for (Index p = 0; p < count; p += kLanes) {
        Floats square[kLanes];
        load_transposed(sums + (first + p) * pixel_stride + f, pixel_stride, lanes_left(count - p),
                        kLanes, square);
        HC_UNROLL
        for (int i = 0; i < kLanes; ++i) store(lines[i] + p, square[i]);
      }
      Line line(conv, operands, &Strides::column, patch.image, patch.filter + f, row,
                patch.column + first);
      for (int i = 0; i < lanes_left(patch.filters - f); ++i, line.move(conv, &Strides::channel)) {
        line.write_all(count, lines[i]);
      }
    }
  }
}

}  // namespace

bool can_write_in_place(const Conv& conv) {
  const Strides& bias = conv.bias;
  const bool bias_per_channel = bias.channel == 1 && (bias.image == 0 || conv.batch == 1) &&
                                (bias.row == 0 || conv.rows.out == 1) &&
                                (bias.column == 0 || conv.columns.out == 1);
  return channels_last_output(conv) && (!conv.has_bias || bias_per_channel) &&
         (!conv.has_z || conv.z.channel == 1);
}

void finish(const Conv& conv, const Operands& operands, const Patch& patch, const float* sums,
            Index pixel_stride, Index row_stride) {
  const auto rows_adjoin = [&](const Strides& s) { return s.row == patch.columns * s.column; };
  const bool one_run = row_stride == patch.columns * pixel_stride && rows_adjoin(conv.out) &&
                       rows_adjoin(conv.bias) && rows_adjoin(conv.z);
  const Index runs = one_run ? 1 : patch.rows;
  const Index pixels = one_run ? patch.rows * patch.columns : patch.columns;
  for (Index row = patch.row; row < patch.row + runs; ++row, sums += row_stride) {
    if (channels_last_output(conv)) {
      const Line line(conv, operands, &Strides::channel, patch.image, patch.filter, row,
                      patch.column);
      finish_by_pixel(conv, line, patch.filters, pixels, sums, pixel_stride);
    } else {
      finish_by_filter(conv, operands, patch, row, pixels, sums, pixel_stride);
    }
  }
}

void finish_planes(const Conv& conv, const Operands& operands, const Patch& patch,
                   const float* sums, Index plane_stride, Index row_stride) {
  for (Index f = 0; f < patch.filters; ++f) {
    Line line(conv, operands, &Strides::column, patch.image, patch.filter + f, patch.row,
              patch.column);
    for (Index row = 0; row < patch.rows; ++row, line.move(conv, &Strides::row)) {
      line.write_all(patch.columns, sums + f * plane_stride + row * row_stride);
    }
  }
}

double finishing_cycles(const Conv& conv) {
  if (channels_last_output(conv)) return 6;
  // A wider transposition has more stages, and more of its stores span two cache lines.
  return conv.out.column == 1 ? max(kLanes, 8) : 2 * kLanes;
}

}  // namespace heurcache::HC_ISA::conv
