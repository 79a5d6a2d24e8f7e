// Depthwise convolution of channels-last float32, a chunk of channels at a time.
//
// The rows under the window are kept in a ring, padded and with only the chunk's channels. So they
// stay in the first-level cache, and every load has a constant offset. A row is either copied from
// the input or, in "expand_depthwise", computed from it by a 1x1 convolution. The wide tensor
// between those two layers then never reaches memory.
#pragma once

#include "conv/epilogue.h"

namespace heurcache::HC_ISA::conv {

constexpr Index kChunk = 2 * kLanes;
constexpr Index kRingColumns = 7;  // Results in a register tile.
constexpr Index kMaxRingRows = 8;

// One row of results.
struct RingRow {
  const float* inputs[kMaxRingRows];
  Index lines;
  const float* weights;  // As [tap][kChunk].
  Sink sink;
  Index columns, channels, out_column, z_column;
  // What to prefetch meanwhile: the next results, and `input_rows` rows of the input.
  Index out_row;
  const float* next_input;
  Index input_rows, input_row, input_column;
};

using SlideRow = void (*)(const RingRow&);

// Null if there is no loop for that width and stride.
SlideRow find_slide(Index taps, Index stride);

// Writes activation(x times weights + bias) for a row of pixels. `weights` is [depth][kChunk].
void expand_row(const float* x, Index x_column, Index pixels, Index depth, const float* weights,
                const float* bias, const Activator& activation, float* target);

}  // namespace heurcache::HC_ISA::conv
