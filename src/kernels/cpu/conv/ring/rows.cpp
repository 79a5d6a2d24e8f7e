// The inner loops of ring.h.
#include "conv/ring/ring.h"
#include "simd/strided.h"

namespace heurcache::HC_ISA::conv {
namespace {

HC_INLINE void prefetch_chunk(const float* at) {
  HC_UNROLL
  for (Index i = 0; i < kChunk; i += kLineFloats) __builtin_prefetch(at + i);
}

// Computes kVectors of the chunk's vectors from `channel` on. Unless kWhole, the last is partial.
template <int kTaps, int kStride, int kVectors, bool kWhole>
HC_INLINE void slide(const RingRow& r, Index channel) {
  constexpr int kSpan = (kRingColumns - 1) * kStride + kTaps;
  const int last = kWhole ? kLanes : int(r.channels - channel - (kVectors - 1) * kLanes);
  const auto lanes = [&](int v) HC_LAMBDA { return v + 1 < kVectors ? kLanes : last; };
  const Index out_column = r.out_column, out_row = r.out_row;
  const Activator activation = r.sink.activation;
  float* out = r.sink.out + channel;
  for (Index x = 0; x < r.columns; x += kRingColumns) {
    Floats sums[kRingColumns][kVectors];
    HC_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Floats bias = load_strided(r.sink.bias + channel + v * kLanes, 1, lanes(v));
      HC_UNROLL
      for (int column = 0; column < kRingColumns; ++column) sums[column][v] = bias;
    }
    const float* weights = r.weights + channel;
    for (Index line = 0; line < r.lines; ++line, weights += kTaps * kChunk) {
      if (line < r.input_rows && channel == 0) {
        const Index step = r.input_column;
        const float* ahead = r.next_input + line * r.input_row + x * kStride * step;
        HC_UNROLL
        for (int i = 0; i < kRingColumns * kStride; ++i, ahead += step) prefetch_chunk(ahead);
      }
      const float* input = r.inputs[line] + x * kStride * kChunk + channel;
      HC_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        Floats w[kTaps];
        HC_UNROLL
        for (int tap = 0; tap < kTaps; ++tap) w[tap] = load(weights + tap * kChunk + v * kLanes);
        HC_UNROLL
        for (int i = 0; i < kSpan; ++i) {
          Floats value = load(input + i * kChunk + v * kLanes);
          keep_in_register(value);
          HC_UNROLL
          for (int column = 0; column < kRingColumns; ++column) {
            const int tap = i - column * kStride;
            if (tap >= 0 && tap < kTaps)
              sums[column][v] = multiply_add(value, w[tap], sums[column][v]);
          }
        }
      }
    }
    const Index columns = r.columns - x;
    if (r.sink.z) {
      HC_UNROLL
      for (int i = 0; i < kRingColumns * kVectors; ++i) {
        const int column = i / kVectors, v = i % kVectors;
        if (column >= columns) break;
        sums[column][v] +=
            load_strided(r.sink.z + (x + column) * r.z_column + channel + v * kLanes, 1, lanes(v));
      }
    }
    if (activation.floor == 0) {
      HC_UNROLL
      for (int i = 0; i < kRingColumns * kVectors; ++i) {
        sums[i / kVectors][i % kVectors] = activation.clamped(sums[i / kVectors][i % kVectors]);
      }
    }
    HC_UNROLL
    for (int column = 0; column < kRingColumns; ++column, out += out_column) {
      if (column >= columns) break;
      if (channel == 0) prefetch_chunk(out + out_row);
      HC_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        kWhole ? store(out + v * kLanes, sums[column][v])
               : store_first(out + v * kLanes, sums[column][v], lanes(v));
      }
    }
  }
}

template <int kTaps, int kStride>
void slide_row(const RingRow& r) {
  constexpr int kVectors = kRegisters / 16;
  Index channel = 0;
  for (; channel + kVectors * kLanes <= r.channels; channel += kVectors * kLanes) {
    slide<kTaps, kStride, kVectors, true>(r, channel);
  }
  for (; channel < r.channels; channel += kLanes) {
    RingRow part = r;
    part.channels = min(r.channels, channel + kLanes);
    slide<kTaps, kStride, 1, false>(part, channel);
  }
  r.sink.activation.bend(r.sink.out, r.channels, r.columns, r.out_column);
}

template <int kRows>
void expand_tiles(const float* x, Index x_column, Index tiles, Index depth, const float* weights,
                  const float* bias, const Activator& activation, float* target) {
  const float* const start = depth > kShortSum ? kNoBias : bias;
  for (; tiles > 0; --tiles, x += kRows * x_column, target += kRows * kChunk) {
    Floats sums[kRows][2];
    HC_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) sums[i / 2][i % 2] = load(start + i % 2 * kLanes);
    const float* input = x;
    for (const float* w = weights; w < weights + depth * kChunk; w += kChunk, ++input) {
      const Floats first = load(w), second = load(w + kLanes);
      HC_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const Floats value = splat(input[row * x_column]);
        sums[row][0] = multiply_add(value, first, sums[row][0]);
        sums[row][1] = multiply_add(value, second, sums[row][1]);
      }
    }
    if (depth > kShortSum) {
      HC_UNROLL
      for (int i = 0; i < 2 * kRows; ++i) sums[i / 2][i % 2] += load(bias + i % 2 * kLanes);
    }
    const Activator clamp = activation;
    HC_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) {
      const Floats sum = sums[i / 2][i % 2];
      store(target + i * kLanes, clamp.floor == 0 ? clamp.clamped(sum) : sum);
    }
  }
}

template <int kRows>
HC_INLINE auto expander(Index rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return expander<kRows - 1>(rows);
  }
  return expand_tiles<kRows>;
}

}  // namespace

SlideRow find_slide(Index taps, Index stride) {
  constexpr SlideRow kLoops[][2] = {{slide_row<3, 1>, slide_row<3, 2>},
                                    {slide_row<5, 1>, slide_row<5, 2>},
                                    {slide_row<7, 1>, slide_row<7, 2>}};
  return (taps == 3 || taps == 5 || taps == 7) && stride <= 2 ? kLoops[taps / 2 - 1][stride - 1]
                                                              : nullptr;
}

void expand_row(const float* x, Index x_column, Index pixels, Index depth, const float* weights,
                const float* bias, const Activator& activation, float* target) {
  constexpr int kRows = kRegisters == 32 ? 10 : 6;
  // Tiles of nearly equal height, since a very short one is bound by latency.
  const Index tiles = ceil_div(pixels, kRows), rows = pixels / tiles, taller = pixels % tiles;
  const Index rest = taller * (rows + 1);
  if (taller)
    expander<kRows>(rows + 1)(x, x_column, taller, depth, weights, bias, activation, target);
  expander<kRows>(rows)(x + rest * x_column, x_column, tiles - taller, depth, weights, bias,
                        activation, target + rest * kChunk);
  activation.bend(target, pixels * kChunk);
}

}  // namespace heurcache::HC_ISA::conv
