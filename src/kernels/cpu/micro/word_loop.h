// The loop of the narrow tiles that sum in vector registers. `Step::add(sums, input, weights)` adds
// the products within each lane's words.
#pragma once

#include "micro/multiply_rows.h"
#include "micro/narrow_tile.h"

namespace heurcache::HC_ISA {

template <class Step, int kRows, int kVectors>
void multiply_word_tile(const TileBlock& b, const char* const* starts, const std::int32_t* panel,
                        std::int32_t* target) {
  using Unaligned = std::int32_t __attribute__((may_alias));
  typename Step::Sums sums[kRows][kVectors];
  HC_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i)
    sums[i / kVectors][i % kVectors] = typename Step::Sums{};
  const char* rows[kRows];
  HC_UNROLL
  for (int r = 0; r < kRows; ++r) rows[r] = starts[r];
  const Index width = b.panel, bytes = b.length * 4;
  const Index *offset = b.offsets, *last = offset + b.runs;
  do {
    Index at = *offset;
    const Index end = at + bytes;
    do {
      Ints weights[kVectors];
      HC_UNROLL
      for (int v = 0; v < kVectors; ++v) weights[v] = load(panel + v * kLanes);
      HC_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Ints input = splat<std::int32_t>(*reinterpret_cast<const Unaligned*>(rows[r] + at));
        HC_UNROLL
        for (int v = 0; v < kVectors; ++v) Step::add(sums[r][v], input, weights[v]);
      }
      panel += width;
    } while ((at += 4) != end);
  } while (++offset != last);
  const Index pitch = b.pitch;
  HC_UNROLL
  for (int r = 0; r < kRows; ++r, target += pitch) {
    HC_UNROLL
    for (int v = 0; v < kVectors; ++v) store(target + v * kLanes, Ints(sums[r][v]));
  }
}

template <class Step, int kVectors>
HC_INLINE void multiply_word_panel(const TileBlock& b, Index vectors, const std::int32_t* panel,
                                   std::int32_t* target) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors)
      return multiply_word_panel<Step, kVectors - 1>(b, vectors, panel, target);
  }
  const char* line = b.line;
  for (Index i = 0, x = b.x, count; i < b.rows; i += count) {
    count = next_tile_rows(b.rows - i);
    const char* starts[kTileRows];
    for (Index r = 0; r < kTileRows; ++r) {
      starts[r] = r < count ? line + x * b.across : starts[0];
      if (r < count && ++x == b.width) x = 0, line += b.down;
    }
    const auto tile = count > 4 ? multiply_word_tile<Step, kTileRows, kVectors>
                                : multiply_word_tile<Step, 4, kVectors>;
    tile(b, starts, panel, target + i * b.pitch);
  }
}

// A tile takes kVectors at a time, which must divide a panel.
template <class Step, int kVectors = kPanelVectors>
void multiply_words(const TileBlock& b) {
  for (Index first = 0; first < b.columns; first += b.panel) {
    const std::int32_t* panel = b.panels + first / b.panel * b.panel_words;
    const Index columns = min(b.panel, b.columns - first);
    for (Index j = 0; j < columns; j += kVectors * kLanes) {
      multiply_word_panel<Step, kVectors>(b, ceil_div(columns - j, kLanes), panel + j,
                                          b.sums + first + j);
    }
  }
}

template <class Step>
constexpr NarrowTile word_tile(DType input, double cycles, NarrowTile::Multiply careful = nullptr) {
  constexpr Index kRows = kMostBlockRows;
  return {NarrowTile::kVectors, input, kPanel, kRows, 64, cycles, multiply_words<Step>, careful};
}

}  // namespace heurcache::HC_ISA
