// Convolution of float32 on Intel's matrix unit, which multiplies only bfloat16.
//
// Each number is split into a high and a low bfloat16, which keep 16 bits between them. Three of
// the four products are summed in float32. That leaves an error of at most 3e-5 of each term, and
// typically a tenth of that.
//
// The unit reads rows at one stride. So the padded outputs of all images are numbered as one
// sequence of places, in which a tap is a fixed distance; the results at places in the padding are
// dropped. A stride makes one such sequence for each of the input's phases. A wide image counts as
// several narrow ones, its strips.
#pragma once

#include "conv/conv.h"

namespace heurcache::HC_ISA::conv {

// A square of sums has this many places and filters, and one step of it this many channels.
constexpr Index kSide = 32;
// One place's channels in one step: the high halves and then the low, as pairs in 32 bits.
constexpr Index kPlaceWords = 32;
// One step of a panel of filters: the low halves and then the high, each as two 16x16 tiles.
constexpr Index kStepWords = kSide * kSide;
// Packed weights start with the bits of their largest magnitude.
constexpr Index kHeaderWords = 16;

using Word = std::uint32_t;

struct SplitAxis {
  Index taps, phases;
  Index halo;    // How many places further than its own an output reads.
  Index places;  // In one strip.
};

struct Split {
  Conv conv;
  SplitAxis rows, columns;
  Index strips, strip_columns, places;
  // The floats that each place holds. If channels are few, they include the kernel's columns.
  Index run, chunks, steps, panels;
  // An item of work is a block of places by a part of the panels.
  Index squares, blocks, panel_parts;
  Index chunk_words;  // In the split input, which is [row phase][column phase][chunk][place].
  bool reads_in_place, writes_in_place, prefetches;
  Index offsets_at, weights_at, shared_floats;
  Index input_at, line_at, targets_at, sums_at, slot_floats;

  HC_INLINE Index reach() const { return rows.halo * columns.places + columns.halo; }
  HC_INLINE Index panel_words() const { return steps * kStepWords; }
  HC_INLINE Index workspace() const {
    return (shared_floats + conv.threads * slot_floats) * kFloatBytes;
  }
};

// Neighbouring places in one row of a strip. Those from `outputs` on are in the padding.
struct Segment {
  Index image, row, column;
  Index at, count, outputs;  // `at` counts from the first place visited.
};

template <class Visit>
HC_INLINE void for_each_segment(const Split& g, Index first, Index count, const Visit& visit) {
  const Index line = first / g.columns.places, plane = line / g.rows.places;
  Index x = first % g.columns.places, row = line % g.rows.places;
  Index strip = plane % g.strips, image = plane / g.strips;
  for (Index at = 0, size; at < count; at += size, x = 0) {
    size = min(g.columns.places - x, count - at);
    const Index column = strip * g.strip_columns + x;
    const Index width = min(g.strip_columns - x, g.conv.columns.out - column);
    const bool inside = image < g.conv.batch && row < g.conv.rows.out;
    visit(Segment{image, row, column, at, size, inside ? max<Index>(min(width, size), 0) : 0});
    if (++row < g.rows.places) continue;
    row = 0;
    if (++strip == g.strips) strip = 0, ++image;
  }
}

// Splits what a block of places reads. Returns the bits of the largest magnitude.
Word split_input(const Split& g, const Operands& operands, Index first, Index count, float* local);

// Returns a Status.
int split_weights(const Split& g, const float* w, Word* packed);

int run_split(const void* state, void* const* operands);

}  // namespace heurcache::HC_ISA::conv
