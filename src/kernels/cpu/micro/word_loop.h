// The loop of the narrow tiles that sum in vector registers. `Step::add(sums, input, weights)` adds
// the products within each lane's words.
#pragma once

#include "micro/multiply_rows.h"
#include "micro/narrow_tile.h"

namespace heurcache::HC_ISA {

HC_INLINE std::int32_t word_at(const char* source) {
  std::int32_t word;
  __builtin_memcpy(&word, source, sizeof word);
  return word;
}

// Runs `tiles` tiles of kGroups times kRows pixels. Further groups and tiles follow in one line.
template <class Step, int kRows, int kVectors, int kGroups = 1>
void multiply_word_tiles(const TileBlock& b, const char* const* starts, Index tiles,
                         const std::int32_t* first_step, std::int32_t* target,
                         const std::int32_t* initial) {
  static_assert(kGroups <= 2);
  constexpr int kAll = kGroups * kRows;
  const char* rows[kRows];
  HC_UNROLL
  for (int r = 0; r < kRows; ++r) rows[r] = starts[r];
  const Index width = b.panel, bytes = b.length * 4, group = kRows * b.across, pitch = b.pitch;
  const Index *const first = b.offsets, *const last = first + b.runs;
  for (Index shift = 0; tiles; --tiles, shift += kGroups * group) {
    typename Step::Sums sums[kAll][kVectors];
    HC_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Ints start = initial ? load(initial + v * kLanes) : Ints{};
      HC_UNROLL
      for (int r = 0; r < kAll; ++r) sums[r][v] = typename Step::Sums(start);
    }
    const std::int32_t* panel = first_step;
    const Index* offset = first;
    do {
      Index at = *offset + shift;
      const Index end = at + bytes;
      do {
        Ints weights[kVectors];
        HC_UNROLL
        for (int v = 0; v < kVectors; ++v) weights[v] = load(panel + v * kLanes);
        Index next = at + group;
        if (kGroups > 1) asm("" : "+r"(next));  // Or each of its rows would take a register.
        HC_UNROLL
        for (int r = 0; r < kAll; ++r) {
          const Ints input = splat(word_at(rows[r % kRows] + (r < kRows ? at : next)));
          HC_UNROLL
          for (int v = 0; v < kVectors; ++v) Step::add(sums[r][v], input, weights[v]);
        }
        panel += width;
      } while ((at += 4) != end);
    } while (++offset != last);
    HC_UNROLL
    for (int r = 0; r < kAll; ++r, target += pitch) {
      HC_UNROLL
      for (int v = 0; v < kVectors; ++v) store(target + v * kLanes, Ints(sums[r][v]));
    }
  }
}

// With at most half of kMost vectors, twice the rows fit the registers, and hide more latency.
template <class Step, int kMost, int kVectors = kMost>
HC_INLINE void multiply_word_panel(const TileBlock& b, Index vectors, const std::int32_t* panel,
                                   std::int32_t* target, const std::int32_t* initial) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors)
      return multiply_word_panel<Step, kMost, kVectors - 1>(b, vectors, panel, target, initial);
  }
  constexpr int kGroups = 2 * kVectors <= kMost ? 2 : 1, kTall = kGroups * kTileRows;
  const char* line = b.line;
  for (Index i = 0, x = b.x, count; i < b.rows; i += count) {
    const Index left = b.rows - i;
    Index tiles = min(left, b.width - x) / kTall;
    // Leave no remainder of one or two rows.
    if (tiles && next_tile_rows(left - tiles * kTall + kTileRows) < kTileRows) --tiles;
    count = tiles ? tiles * kTall : next_tile_rows(left);
    const char* starts[kTileRows];
    for (Index r = 0; r < kTileRows; ++r) {
      starts[r] = r < count ? line + x * b.across : starts[0];
      if (r < count && ++x == b.width) x = 0, line += b.down;
    }
    if (count > kTileRows && (x += count - kTileRows) == b.width) x = 0, line += b.down;
    const auto multiply = tiles       ? multiply_word_tiles<Step, kTileRows, kVectors, kGroups>
                          : count > 4 ? multiply_word_tiles<Step, kTileRows, kVectors>
                                      : multiply_word_tiles<Step, 4, kVectors>;
    multiply(b, starts, max<Index>(tiles, 1), panel, target + i * b.pitch, initial);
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
                                          b.sums + first + j,
                                          b.initial ? b.initial + first + j : nullptr);
    }
  }
}

template <class Step>
constexpr NarrowTile word_tile(DType input, double cycles, NarrowTile::Multiply careful = nullptr) {
  constexpr Index kRows = kMostBlockRows;
  static_assert(kRows % kTileRows == 0, "a whole block must write no further rows");
  return {NarrowTile::kVectors, input, kPanel, kRows, 64, cycles, multiply_words<Step>, careful};
}

}  // namespace heurcache::HC_ISA
