// Cuts a filter of one to three axes into overlapping tiles for Fourier transforms.
#pragma once

#include "fourier/grid.h"

namespace heurcache::HC_ISA {

// Arrays of three are by plane, row and column.
struct Tiling {
  // The caller fills in these, and `choose` the rest.
  Index taps[3], outputs[3];
  Index word;   // Bytes in a sum.
  int strided;  // How many of the input and the result lack adjacent columns.

  Index depth, height, width;  // Of the grid.
  bool folded;                 // Whether a tile is part of one row, cut into the grid's rows.
  Index step[3], counts[3];    // The results of one tile, and the number of tiles.
  double pair_cycles, kernel_cycles;
  Index grid_at, kept_at, spectrum_at, twiddles_at, line_at, roots_at, kernel_at, bits_at;
  Index buffer_at, bytes;  // Offsets into one thread's workspace, and its size.

  // Takes the cheapest tiles with sides up to `largest`, unless the kernel needs larger ones.
  // Returns false if it is too large for any.
  bool choose(Index largest);

  HC_INLINE Index size() const { return depth * height * width; }
  HC_INLINE Index tiles() const { return counts[0] * counts[1] * counts[2]; }
  HC_INLINE Index pairs() const { return (tiles() + 1) / 2; }
  HC_INLINE Index terms() const { return taps[0] * taps[1] * taps[2]; }
  HC_INLINE double cycles() const { return double(pairs()) * pair_cycles + kernel_cycles; }
  // The elements of a tile that are consecutive in the input.
  HC_INLINE Index run() const { return folded ? size() : width; }
};

constexpr Index kMaxTileSide = 9216;

}  // namespace heurcache::HC_ISA
