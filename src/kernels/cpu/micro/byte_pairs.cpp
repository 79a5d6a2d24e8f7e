// Four products of bytes in each lane, on x86 without VNNI. VPMADDUBSW sums two of them in 16 bits
// and saturates. So where two weights could saturate, the second is moved to a spare step, which
// is added afterwards. Trained weights need few of those.
#include "micro/word_loop.h"

namespace heurcache::HC_ISA {

#if (defined(__AVX512BW__) && HC_VECTOR_BYTES == 64) || (defined(__AVX2__) && HC_VECTOR_BYTES == 32)
namespace {

using Word = std::int32_t;

struct PairStep {
  using Sums = UInts;
  HC_INLINE static void add(Sums& sums, Ints x, Ints w) {
#if HC_VECTOR_BYTES == 64
    const Ints pairs = Ints(_mm512_maddubs_epi16(__m512i(x), __m512i(w)));
#else
    const Ints pairs = Ints(_mm256_maddubs_epi16(__m256i(x), __m256i(w)));
#endif
    accumulate(sums, pairs, splat(0x10001));
  }
};

// Where the spare steps of one vector of a panel's columns lie, in words from the panel's start.
struct Spares {
  Index count_at, steps_at, weights_at;

  HC_INLINE Spares(Index steps, Index vector)
      : count_at(steps * kPanel + vector * spare_steps(steps) * kLanes),
        steps_at(count_at + 1),
        weights_at(count_at + round_up(steps + 1, kLanes)) {}
};

void separate(Word* panel, Index steps) {
  for (Index v = 0; v < kPanelVectors; ++v) {
    const Spares spares(steps, v);
    Word count = 0;
    for (Index step = 0; step < steps; ++step) {
      Word* words = panel + step * kPanel + v * kLanes;
      const BytePairs pairs = BytePairs(load(words));
      const Ints moved =
          Ints(pairs & could_saturate(BytePairs(UInts(pairs) << 8) >> 8, pairs >> 8) & ~255);
      if (!sum_lanes(moved != 0)) continue;
      store(words, Ints(pairs) ^ moved);
      store(panel + spares.weights_at + count * kLanes, moved);
      panel[spares.steps_at + count++] = Word(step);
    }
    panel[spares.count_at] = count;
  }
}

constexpr int kSpareRows = 8;

void add_spares(const TileBlock& b, const char* const* windows, const Word* panel,
                const Spares& spares, Word* target) {
  const Index count = panel[spares.count_at], pitch = b.pitch;
  constexpr Index kAtOnce = 64;
  for (Index first = 0, run = 0; first < count; first += kAtOnce) {
    const Index size = min(kAtOnce, count - first);
    Index offsets[kAtOnce];
    for (Index e = 0; e < size; ++e) {
      const Index step = panel[spares.steps_at + first + e];
      while (step >= (run + 1) * b.length) ++run;
      offsets[e] = b.offsets[run] + 4 * (step - run * b.length);
    }
    const Word* weights = panel + spares.weights_at + first * kLanes;
    for (Index i = 0; i < b.rows; i += kSpareRows) {
      UInts sums[kSpareRows];
      HC_UNROLL
      for (int r = 0; r < kSpareRows; ++r) sums[r] = UInts(load(target + (i + r) * pitch));
      Index e = 0;
      do {
        HC_UNROLL
        for (int r = 0; r < kSpareRows; ++r) {
          const Word input = word_at(windows[i + r] + offsets[e]);
          PairStep::add(sums[r], splat(input), load(weights + e * kLanes));
        }
      } while (++e < size);
      HC_UNROLL
      for (int r = 0; r < kSpareRows; ++r) store(target + (i + r) * pitch, Ints(sums[r]));
    }
  }
}

void multiply(const TileBlock& b) {
  multiply_words<PairStep>(b);
  const char* windows[kMostBlockRows];
  const char* line = b.line;
  for (Index i = 0, x = b.x; i < round_up(b.rows, kSpareRows); ++i) {
    windows[i] = i < b.rows ? line + x * b.across : windows[0];
    if (i < b.rows && ++x == b.width) x = 0, line += b.down;
  }
  for (Index j = 0; j < b.columns; j += kLanes) {
    add_spares(b, windows, b.panels + j / kPanel * b.panel_words,
               Spares(b.runs * b.length, j % kPanel / kLanes), b.sums + j);
  }
}

constexpr NarrowTile pair_tile() {
  NarrowTile tile = word_tile<PairStep>(DType::kUInt8, 1.0);
  tile.multiply = multiply, tile.separate = separate;
  return tile;
}

}  // namespace

const NarrowTile kBytePairTile = pair_tile();
#else
const NarrowTile kBytePairTile{};
#endif

}  // namespace heurcache::HC_ISA
