// The two-dimensional Winograd transforms, on vectors of channels.
#pragma once

#include "conv/epilogue.h"
#include "micro/register_tile.h"

namespace heurcache::HC_ISA::conv {

constexpr int kMaxPoints = 8;

// Transformed inputs lie as [vector of channels][tile of a register tile][lane], so that the
// product reads them in order.
constexpr Index kInputStep = kTileRows * kLanes;

// Where one tile's results go. Rows and columns past the counts are dropped.
struct TileSink {
  Sink sink;
  Index out_row, out_column, z_row, z_column;
  int rows, columns, vectors;
};

// A position is one pair of points, in row-major order.
struct Scheme {
  int row_points, column_points;
  int taps;  // On each axis.

  // Transforms `vectors` vectors of channels, found `offset` past each position's pointer.
  void (*input)(const float* const* pixels, Index offset, Index vectors, float* target,
                Index position_stride);
  // Transforms `count` adjacent vectors; `taps` has a pointer for each tap, or null for zeros.
  void (*filter)(const float* const* taps, Index count, float* target, Index position_stride);
  // Transforms products that lie as [position][kPanel]. Returns the sum of the results' squares.
  Floats (*output)(const float* products, const TileSink& target);

  HC_INLINE Index positions() const { return row_points * column_points; }
  HC_INLINE Index tile_rows() const { return row_points - taps + 1; }
  HC_INLINE Index tile_columns() const { return column_points - taps + 1; }
};

// The scheme with that tile of outputs, or null.
const Scheme* find_scheme(Index taps, Index tile_rows, Index tile_columns);

}  // namespace heurcache::HC_ISA::conv
