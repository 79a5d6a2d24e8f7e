// One description of every float32 convolution of one to three axes, transposed or not.
//
// Along an axis, a window takes consecutive positions. From one to the next it moves `step` inputs,
// and each gives `phases` neighbouring outputs. An ordinary convolution has its stride as the step.
// A transposed one has it as the number of phases, each with its own taps, so no zero is inserted.
//
// A phase's taps are divided into segments. For direct sums each is one tap. For Winograd each is a
// few taps that lie as far apart as the positions of a tile, which removes stride, dilation and a
// kernel's length alike. The tiles of a dilated axis interleave, and together cover one stretch.
//
// A box is some stretches along each axis. Its input is staged whole, with its padding.
#pragma once

#include "conv/nd/problem.h"
#include "conv/problem.h"
#include "runtime/workspace.h"
#include "simd/activation.h"
#include "simd/machine.h"

namespace heurcache::HC_ISA::conv_nd {

// The batch counts as an axis with one tap, and so does each that the problem lacks.
enum AxisName { kImage, kDepth, kHeight, kWidth, kAxes };

constexpr Index kFloatBytes = sizeof(float);
constexpr const char* kWindowTooLarge = "the kernel's window is too large";

struct Segment {
  Index offset;     // Of its first input, from the first of the window.
  Index tap;        // Its first. Those of its taps that are out of range count as zero.
  unsigned points;  // A bit for each point at which its transform may not be zero.
};

struct Axis {
  Index in = 1, out = 1, taps = 1, stride = 1, dilation = 1, pad = 0;
  Index x_stride = 0, w_stride = 0, out_stride = 0;
  bool transposed = false;

  // `divide` sets the rest.
  Index points, segment_taps, tap_step, segments;
  Index step, phases;
  Index tile, spacing;  // A tile's positions, and the distance between them.
  Index stretches;
  Index origin, reach;  // The first window's first input, and a window's length.
  Index crop;           // Outputs of the first position that lie before the result.

  // Chooses transforms of so many points and taps; 1 and 1 are direct sums. A transposed axis that
  // is dilated takes only those.
  void divide(Index points, Index taps);
  Segment segment(Index phase, Index index) const;

  HC_INLINE bool has_tap(Index tap) const { return tap >= 0 && tap < taps; }
  HC_INLINE Index tiles(Index count) const { return count * spacing; }
  HC_INLINE Index positions(Index count) const { return tiles(count) * tile; }
  HC_INLINE Index inputs(Index count) const { return (positions(count) - 1) * step + reach; }
  HC_INLINE Index first_input(Index stretch) const { return origin + positions(stretch) * step; }
  HC_INLINE Index first_output(Index stretch) const { return positions(stretch) * phases - crop; }
};

struct Conv {
  Axis axes[kAxes];
  Index groups, channels, filters;  // The last two count those of one group.
  Index x_channel, out_channel, bias_channel, w_group, w_filter, w_channel;  // Strides.
  Activator activation;
  bool transposed, packed;
  int threads;

  HC_INLINE Index product(Index Axis::* field) const {
    return axes[kImage].*field * axes[kDepth].*field * axes[kHeight].*field * axes[kWidth].*field;
  }
};

// Fills `conv` for direct sums, or returns a refusal.
const char* describe(const ConvNdProblem& problem, const Options& options, Conv& conv);

// A transposed convolution's kernels read zeros past the ends of the input. Those are no terms of
// the sums, so a weight that is not finite would spoil too many.
bool weights_are_finite(const Conv& conv, const float* w);

// Every axis's segments, as [phase][index].
struct Segments {
  const Segment* of[kAxes];

  static Index bytes(const Conv& conv);
  Segments(const Conv& conv, Segment* memory);
};

struct Operands {
  const float *x, *w, *bias;
  float* out;

  HC_INLINE explicit Operands(void* const* operands)
      : x(static_cast<const float*>(operands[kConvX])),
        w(static_cast<const float*>(operands[kConvW])),
        bias(static_cast<const float*>(operands[kConvBias])),
        out(static_cast<float*>(operands[kConvOut])) {}
};

// How the axes are cut into boxes.
struct Grid {
  Index parts[kAxes];
  Index size[kAxes];  // Stretches in the largest box.

  HC_INLINE Index boxes() const { return parts[0] * parts[1] * parts[2] * parts[3]; }
};

struct Box {
  Index begin[kAxes], size[kAxes];

  HC_INLINE Box(const Conv& conv, const Grid& grid, Index index) {
    for (int a = kWidth; a >= 0; index /= grid.parts[a--]) {
      begin[a] = index % grid.parts[a] * grid.size[a];
      size[a] = min(grid.size[a], conv.axes[a].stretches - begin[a]);
    }
  }
};

// Calls visit(grid) for boxes of many shapes, with at most `most` stretches.
template <int kAxis = kWidth, class Visit>
HC_INLINE void for_each_grid(const Conv& conv, Index most, const Visit& visit, Grid grid = {}) {
  if constexpr (kAxis < 0) {
    visit(grid);
  } else {
    const Index whole = conv.axes[kAxis].stretches;
    for (Index limit = 1, size = 0; limit <= most && size < whole; limit += (limit + 2) / 3) {
      const Index parts = ceil_div(whole, limit);
      if (ceil_div(whole, parts) == size) continue;
      grid.size[kAxis] = size = ceil_div(whole, parts);
      grid.parts[kAxis] = ceil_div(whole, size);
      for_each_grid<kAxis - 1>(conv, most / size, visit, grid);
    }
  }
}

// Cycles for the busiest thread, when they share `items` equal parts.
HC_INLINE double shared_cycles(double cycles, Index items, int threads) {
  return cycles * double(ceil_div(items, threads)) / double(items) + (threads > 1 ? 4e3 : 500);
}

// Tracks the largest magnitude among many floats, with a NaN above all others.
struct Peak {
  Ints bits{};

  HC_INLINE void add(Floats values) {
    const Ints magnitudes = Ints(values) & 0x7fffffff;
    bits = magnitudes > bits ? magnitudes : bits;
  }
  // Whether all are below 2^60, and so far from overflowing.
  HC_INLINE bool moderate() const { return !sum_lanes(bits >= (127 + 60) << 23); }
};

}  // namespace heurcache::HC_ISA::conv_nd
