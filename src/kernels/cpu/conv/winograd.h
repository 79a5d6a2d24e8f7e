// Winograd convolution: transform tiles of the input, multiply by the transformed weights at each
// position, and transform back.
//
// A stride is removed first. The input's phases (its rows and columns modulo the stride) count as
// further channels, which leaves a convolution of stride 1 with fewer taps. A dilation is removed
// too: the outputs with one remainder modulo the dilation form a lattice, which counts as a further
// image.
//
// A stack is the Winograd tiles that are multiplied together, as the rows of one register tile.
#pragma once

#include "conv/winograd_schemes.h"

namespace heurcache::HC_ISA::conv {

struct Winograd {
  Conv conv;
  const Scheme* scheme;
  Index lattices_down, lattices_across;
  Index tiles_down, tiles_across, tiles;
  Index panels;  // In one group.
  // The channels of all phases, as runs that each start on a vector.
  Index depth, runs, run_length, run_vectors;
  Index chain_vectors;  // Vectors of channels that are summed before the sum starts afresh.
  // The threads split the blocks of all groups, or else share one block's input and split its
  // panels.
  Index blocks;
  bool shares_input;
  bool staged, writes_in_place, packs_first;
  // Floats between the transformed inputs of neighbouring register tiles, and of positions.
  Index stack_stride, position_stride;
  Index product_stride;  // Floats between the products of neighbouring tiles.
  // Offsets in the workspace, which is the shared part and then one part for each slot.
  Index zeros_at, weights_at, shared_floats;
  Index inputs_at;  // In the shared part if the threads share it.
  Index strip_at, products_at, sums_at, raw_at, panel_at, slot_floats;

  HC_INLINE Index all_panels() const { return conv.groups * panels; }
  HC_INLINE Index first_filter(Index panel) const {
    return panel / panels * conv.group_filters() + panel % panels * kPanel;
  }
  HC_INLINE Index filters_in(Index panel) const {
    return min(kPanel, conv.group_filters() - panel % panels * kPanel);
  }
  // One spare row keeps a panel's positions, or taps, from falling in one set of the cache.
  HC_INLINE Index position_floats() const { return (depth + 1) * kPanel; }
  HC_INLINE Index tap_floats() const { return (conv.group_channels() + 1) * kPanel; }
  HC_INLINE Index panel_floats() const { return scheme->positions() * position_floats(); }
  HC_INLINE Index raw_floats() const { return conv.taps() * tap_floats(); }
  HC_INLINE Index workspace() const {
    return (shared_floats + conv.threads * slot_floats) * kFloatBytes;
  }
  // Input columns under `count` neighbouring tiles.
  HC_INLINE Index strip_columns(Index count) const {
    return (count * scheme->tile_columns() + scheme->taps - 1) * conv.columns.stride;
  }
};

int run_winograd(const void* state, void* const* operands);
int pack_winograd(const void* state, void* const* operands);

}  // namespace heurcache::HC_ISA::conv
