// A ready-made loop of register tiles: a few rows, which may lie anywhere and are read in place,
// times consecutive panels.
#pragma once

#include "micro/register_tile.h"

namespace heurcache::HC_ISA {

// Two tiles of four rows are faster than one of six and one of two.
HC_INLINE Index next_tile_rows(Index left) {
  return left == 7 || left == 8 ? 4 : min<Index>(kTileRows, left);
}

// Which words of a row one sum reads: `outer` by `inner` runs, each of `length` adjacent words. A
// matrix's row is one run, and a convolution's window has several.
struct Runs {
  Index length;
  Index outer = 1, outer_step = 0;
  Index inner = 1, inner_step = 0;
};

// Multiplies up to kTileRows rows by consecutive panels, and stores the sums or adds them to
// `sums`. It touches exactly `columns` in each row of `sums`.
template <class Word>
void multiply_rows(const Word* const* rows, Index row_count, const Runs& runs, const Word* panels,
                   Index columns, Word* sums, Index pitch, bool add);

// Cycles for all the tiles of a product whose sums have `words` steps.
template <class Word>
HC_INLINE double tile_cycles(Index m, Index n, Index words) {
#if defined(__aarch64__)
  constexpr double kPerVector = std::is_integral_v<Word> ? 1.5 : 0.52;
#elif defined(__FMA__)
  constexpr double kPerVector = std::is_integral_v<Word> ? 0.66 : 0.52;
#else
  constexpr double kPerVector = 0.8;
#endif
  const double vectors = double(round_up(n, kPanelOf<Word> / 2) / kLanesOf<Word>);
  // Too few sums in flight leave the latency of an addition exposed.
  const double rows = double(max<Index>(m, 4)) * (2 * n <= kPanelOf<Word> ? 1.45 : 1);
  const double per_row = n % (kPanelOf<Word> / 2) ? 14 : 4;
  return rows * (vectors * (double(words) * kPerVector + 2.5) + per_row);
}

}  // namespace heurcache::HC_ISA
