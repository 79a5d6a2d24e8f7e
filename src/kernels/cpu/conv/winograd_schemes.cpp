#include "conv/winograd_schemes.h"

#include "conv/toom_cook.h"

namespace heurcache::HC_ISA::conv {
namespace {

template <int kDown, int kAcross>
void transform_input(const float* const* pixels, Index offset, Index vectors, float* target,
                     Index position_stride) {
  for (Index c = offset; c < offset + vectors * kLanes; c += kLanes, target += kInputStep) {
    Floats half[kDown][kAcross];
    HC_UNROLL
    for (int j = 0; j < kAcross; ++j) {
      Floats d[kDown], v[kDown];
      HC_UNROLL
      for (int i = 0; i < kDown; ++i) d[i] = load(pixels[i * kAcross + j] + c);
      ToomCook<kDown>::input(d, v);
      HC_UNROLL
      for (int i = 0; i < kDown; ++i) half[i][j] = v[i];
    }
    float* position = target;
    for (int i = 0; i < kDown; ++i) {
      Floats v[kAcross];
      ToomCook<kAcross>::input(half[i], v);
      HC_UNROLL
      for (int j = 0; j < kAcross; ++j, position += position_stride) store(position, v[j]);
    }
  }
}

template <int kDown, int kAcross, int kTaps>
void transform_filter(const float* const* taps, Index count, float* target, Index position_stride) {
  // A stretch of vectors is written for one row of positions at a time: the positions are a power
  // of two apart, and more of them at once would not fit in one set of the cache.
  constexpr Index kStretch = 8;
  for (Index first = 0; first < count; first += kStretch) {
    const Index size = min(kStretch, count - first);
    Floats half[kStretch][kDown][kTaps];
    for (int j = 0; j < kTaps; ++j) {
      for (Index s = 0; s < size; ++s) {
        Floats g[kTaps], u[kDown];
        HC_UNROLL
        for (int i = 0; i < kTaps; ++i) {
          const float* tap = taps[i * kTaps + j];
          g[i] = tap ? load(tap + (first + s) * kLanes) : Floats{};
        }
        ToomCook<kDown>::filter(g, u);
        HC_UNROLL
        for (int i = 0; i < kDown; ++i) half[s][i][j] = u[i];
      }
    }
    for (int i = 0; i < kDown; ++i) {
      for (Index s = 0; s < size; ++s) {
        Floats u[kAcross];
        ToomCook<kAcross>::filter(half[s][i], u);
        float* row = target + i * kAcross * position_stride + (first + s) * kLanes;
        HC_UNROLL
        for (int j = 0; j < kAcross; ++j) store(row + j * position_stride, u[j]);
      }
    }
  }
}

template <int kDown, int kAcross, int kTaps>
Floats transform_output(const float* products, const TileSink& target) {
  constexpr int kRows = kDown - kTaps + 1, kColumns = kAcross - kTaps + 1;
  const TileSink t = target;
  Floats squares{};
  for (Index c = 0; c < t.vectors * kLanes; c += kLanes) {
    Floats half[kRows][kAcross];
    HC_UNROLL
    for (int j = 0; j < kAcross; ++j) {
      Floats m[kDown], y[kRows];
      HC_UNROLL
      for (int i = 0; i < kDown; ++i) m[i] = load(products + (i * kAcross + j) * kPanel + c);
      ToomCook<kDown>::output(m, y);
      HC_UNROLL
      for (int i = 0; i < kRows; ++i) half[i][j] = y[i];
    }
    const Floats bias = load(t.sink.bias + c);
    for (int i = 0; i < t.rows; ++i) {
      Floats y[kColumns], row_squares{};
      ToomCook<kAcross>::output(half[i], y);
      HC_UNROLL
      for (int j = 0; j < kColumns; ++j) {
        if (j >= t.columns) break;
        row_squares += y[j] * y[j];
        Floats value = y[j] + bias;
        if (t.sink.z) value += load(t.sink.z + i * t.z_row + j * t.z_column + c);
        store(t.sink.out + i * t.out_row + j * t.out_column + c, t.sink.activation.clamped(value));
      }
      squares += row_squares;
    }
  }
  return squares;
}

template <int kTaps, int kRows, int kColumns = kRows>
constexpr Scheme scheme() {
  constexpr int kDown = kRows + kTaps - 1, kAcross = kColumns + kTaps - 1;
  return {kDown,
          kAcross,
          kTaps,
          transform_input<kDown, kAcross>,
          transform_filter<kDown, kAcross, kTaps>,
          transform_output<kDown, kAcross, kTaps>};
}

constexpr Scheme kSchemes[] = {
    scheme<2, 5>(), scheme<3, 2>(), scheme<3, 4, 2>(), scheme<3, 4>(), scheme<3, 6>(),
    scheme<4, 3>(), scheme<4, 5>(), scheme<5, 2>(),    scheme<5, 4>(), scheme<7, 2>(),
};

}  // namespace

const Scheme* find_scheme(Index taps, Index tile_rows, Index tile_columns) {
  for (const Scheme& s : kSchemes) {
    if (s.taps == taps && s.tile_rows() == tile_rows && s.tile_columns() == tile_columns) return &s;
  }
  return nullptr;
}

}  // namespace heurcache::HC_ISA::conv
