// Moves items (pixels or taps) between operands and buffers that have channels in the lanes, and
// applies Winograd's transforms to them along one axis.
#pragma once

#include "conv/nd/geometry.h"

namespace heurcache::HC_ISA::conv_nd {

// Some items of an operand, each with some channels.
struct Strided {
  Index items, item_stride, channels, channel_stride;
};

// In a buffer the items are `pitch` apart, and each has whole vectors.
void read_lanes(const float* source, const Strided& layout, float* buffer, Index pitch);
void write_lanes(const float* buffer, Index pitch, float* target, const Strided& layout);

// Estimated cycles for either, on one vector of channels.
double lane_cycles(const Strided& layout);

// A transform of `count` tiles, whose points each have `floats` adjacent floats: whole vectors.
struct Pass {
  Index count, floats;
  Index source_point, source_tile, target_point, target_tile;  // Strides.
};

constexpr int kMaxSegmentTaps = 5;

// Winograd's transforms for one size. With one point and one tap they copy.
struct Transforms {
  Index points, taps;
  void (*input)(const float* source, float* target, const Pass& pass);
  void (*output)(const float* source, float* target, const Pass& pass);
  // Takes a pointer for each tap, or null for zeros.
  void (*filter)(const float* const* taps, float* target, const Pass& pass);
};

// Null if there are none.
const Transforms* find_transforms(Index points, Index taps);

}  // namespace heurcache::HC_ISA::conv_nd
