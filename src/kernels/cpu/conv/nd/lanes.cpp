#include "conv/nd/lanes.h"

#include "conv/toom_cook.h"
#include "simd/strided.h"

namespace heurcache::HC_ISA::conv_nd {
namespace {

bool transposes(const Strided& s) {
  return s.item_stride == 1 && s.channel_stride != 1 && s.items > 1;
}

// Calls transform(from, to) for each vector of each tile. read(point, offset) gives `from`.
template <int kFrom, int kTo, class Read, class Transform>
HC_INLINE void sweep(float* target, const Pass p, const Read& read, const Transform& transform) {
  for (Index tile = 0; tile < p.count; ++tile, target += p.target_tile) {
    for (Index i = 0; i < p.floats; i += kLanes) {
      Floats from[kFrom], to[kTo];
      HC_UNROLL
      for (int j = 0; j < kFrom; ++j) from[j] = read(j, tile * p.source_tile + i);
      if constexpr (kFrom * kTo == 1) {
        to[0] = from[0];
      } else {
        transform(from, to);
      }
      HC_UNROLL
      for (int j = 0; j < kTo; ++j) store(target + j * p.target_point + i, to[j]);
    }
  }
}

template <int kPoints, int kTo, bool kInput>
void transform_points(const float* source, float* target, const Pass& pass) {
  const Index step = pass.source_point;
  sweep<kPoints, kTo>(
      target, pass, [&](int point, Index at) HC_LAMBDA { return load(source + point * step + at); },
      [](auto& from, auto& to) HC_LAMBDA {
        if constexpr (kInput) {
          conv::ToomCook<sizeof from / sizeof *from>::input(from, to);
        } else {
          conv::ToomCook<sizeof from / sizeof *from>::output(from, to);
        }
      });
}

template <int kPoints, int kTaps>
void transform_taps(const float* const* pointers, float* target, const Pass& pass) {
  const float* taps[kTaps];
  HC_UNROLL
  for (int i = 0; i < kTaps; ++i) taps[i] = pointers[i];
  sweep<kTaps, kPoints>(
      target, pass,
      [&](int tap, Index at) HC_LAMBDA { return taps[tap] ? load(taps[tap] + at) : Floats{}; },
      [](auto& from, auto& to)
          HC_LAMBDA { conv::ToomCook<sizeof to / sizeof *to>::filter(from, to); });
}

template <int kPoints, int kTaps>
constexpr Transforms transforms() {
  return {kPoints, kTaps, transform_points<kPoints, kPoints, true>,
          transform_points<kPoints, kPoints - kTaps + 1, false>, transform_taps<kPoints, kTaps>};
}

constexpr Transforms kTransforms[] = {
    transforms<1, 1>(), transforms<4, 2>(), transforms<4, 3>(),
    transforms<6, 2>(), transforms<6, 3>(), transforms<6, 4>(),
    transforms<8, 3>(), transforms<8, 4>(), transforms<8, kMaxSegmentTaps>(),
};

}  // namespace

void read_lanes(const float* source, const Strided& layout, float* buffer, Index pitch) {
  const Strided s = layout;
  if (!transposes(s)) {
    for (Index i = 0; i < s.items; ++i, source += s.item_stride, buffer += pitch) {
      for (Index c = 0; c < s.channels; c += kLanes) {
        const int lanes = lanes_left(s.channels - c);
        store(buffer + c, load_strided(source + c * s.channel_stride, s.channel_stride, lanes));
      }
    }
    return;
  }
  for (Index c = 0; c < s.channels; c += kLanes) {
    for (Index i = 0; i < s.items; i += kLanes) {
      const int count = lanes_left(s.items - i);
      Floats square[kLanes];
      load_transposed(source + c * s.channel_stride + i, s.channel_stride,
                      lanes_left(s.channels - c), count, square);
      float* target = buffer + i * pitch + c;
      HC_UNROLL
      for (int j = 0; j < kLanes; ++j, target += pitch) {
        if (j < count) store(target, square[j]);
      }
    }
  }
}

void write_lanes(const float* buffer, Index pitch, float* target, const Strided& layout) {
  const Strided s = layout;
  if (!transposes(s)) {
    for (Index i = 0; i < s.items; ++i, target += s.item_stride, buffer += pitch) {
      for (Index c = 0; c < s.channels; c += kLanes) {
        store_strided(target + c * s.channel_stride, s.channel_stride, load(buffer + c),
                      lanes_left(s.channels - c));
      }
    }
    return;
  }
  for (Index c = 0; c < s.channels; c += kLanes) {
    const int lanes = lanes_left(s.channels - c);
    for (Index i = 0; i < s.items; i += kLanes) {
      const int count = lanes_left(s.items - i);
      Floats square[kLanes];
      load_transposed(buffer + i * pitch + c, pitch, count, kLanes, square);
      float* row = target + c * s.channel_stride + i;
      HC_UNROLL
      for (int j = 0; j < kLanes; ++j, row += s.channel_stride) {
        if (j < lanes) store_first(row, square[j], count);
      }
    }
  }
}

double lane_cycles(const Strided& s) {
  if (transposes(s)) return 30 + double(round_up(s.items, kLanes)) * (1.5 + 0.25 * kLanes);
  return 10 + double(s.items) * (s.channel_stride == 1 ? 2 : 8 + 1.5 * lanes_left(s.channels));
}

const Transforms* find_transforms(Index points, Index taps) {
  for (const Transforms& t : kTransforms) {
    if (t.points == points && t.taps == taps) return &t;
  }
  return nullptr;
}

}  // namespace heurcache::HC_ISA::conv_nd
