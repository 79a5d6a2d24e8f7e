#include "matmul/tile.h"

namespace heurcache::HC_ISA {
namespace {

template <class V>
HC_INLINE void accumulate(V& sum, V a, V b) {
  sum += a * b;
}

HC_INLINE void accumulate(Wrapping& sum, Ints a, Ints b) { sum += Wrapping(multiply_pairs(a, b)); }

template <class Word>
using Tile = void (*)(const Word* const*, const Walk&, const Word*, Word*, Index, bool);

template <class Word, int kRows, int kVectors>
void tile(const Word* const* starts, const Walk& walk, const Word* panel, Word* target, Index pitch,
          bool add) {
  constexpr int kStep = kLanesOf<Word>;
  using Sums = Vector<Arithmetic<Word>>;
  Sums sums[kRows][kVectors];
  const Word* rows[kRows];
  HC_UNROLL
  for (int r = 0; r < kRows; ++r) {
    rows[r] = starts[r];
    __builtin_prefetch(target + r * pitch + kVectors * kStep - 1, 1);
    HC_UNROLL
    for (int v = 0; v < kVectors; ++v) sums[r][v] = Sums{};
  }
  Index outer = 0, inner = 0;
  do {
    Index at = outer * walk.outer_step + inner * walk.inner_step;
    const Index end = at + walk.length;
    do {
      Vector<Word> right[kVectors];
      HC_UNROLL
      for (int v = 0; v < kVectors; ++v) right[v] = load(panel + v * kStep);
      HC_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Vector<Word> left = splat(rows[r][at]);
        HC_UNROLL
        for (int v = 0; v < kVectors; ++v) accumulate(sums[r][v], left, right[v]);
      }
      panel += kPanel<Word>;
    } while (++at != end);
    if (++inner == walk.inner) inner = 0, ++outer;
  } while (outer != walk.outer);
  HC_UNROLL
  for (int r = 0; r < kRows; ++r, target += pitch) {
    HC_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      auto* place = reinterpret_cast<Arithmetic<Word>*>(target + v * kStep);
      store(place, add ? load(place) + sums[r][v] : sums[r][v]);
    }
  }
}

template <class Word, int kVectors>
constexpr Tile<Word> kTiles[kTileRows] = {tile<Word, 1, kVectors>, tile<Word, 2, kVectors>,
                                          tile<Word, 3, kVectors>, tile<Word, 4, kVectors>,
                                          tile<Word, 5, kVectors>, tile<Word, 6, kVectors>};

}  // namespace

template <class Word>
void multiply_rows(const Word* const* rows, Index row_count, const Walk& walk, const Word* panels,
                   Index columns, Word* sums, Index pitch, bool add) {
  constexpr int kWidth = kPanel<Word>;
  const Tile<Word> whole = kTiles<Word, kTileVectors>[row_count - 1];
  const Tile<Word> half = kTiles<Word, kTileVectors / 2>[row_count - 1];
  const Index panel_words = walk.outer * walk.inner * walk.length * kWidth;
  for (; columns >= kWidth; columns -= kWidth, sums += kWidth, panels += panel_words) {
    whole(rows, walk, panels, sums, pitch, add);
  }
  if (columns == kWidth / 2) {
    half(rows, walk, panels, sums, pitch, add);
  } else if (columns) {
    Word edge[kTileRows * kWidth];
    (columns > kWidth / 2 ? whole : half)(rows, walk, panels, edge, kWidth, false);
    // Any word moves as so many floats.
    using Sums = Vector<Arithmetic<Word>>;
    for (Index j = 0; j < columns; j += kLanesOf<Word>) {
      const int count = int(min<Index>(kLanesOf<Word>, columns - j) * sizeof(Word) / sizeof(float));
      for (Index r = 0; r < row_count; ++r) {
        float* target = reinterpret_cast<float*>(sums + r * pitch + j);
        Sums value = Sums(load(edge + r * kWidth + j));
        if (add) value = Sums(load_first(target, count)) + value;
        store_first(target, Floats(value), count);
      }
    }
  }
}

template void multiply_rows(const float* const*, Index, const Walk&, const float*, Index, float*,
                            Index, bool);
template void multiply_rows(const double* const*, Index, const Walk&, const double*, Index, double*,
                            Index, bool);
template void multiply_rows(const std::int32_t* const*, Index, const Walk&, const std::int32_t*,
                            Index, std::int32_t*, Index, bool);

}  // namespace heurcache::HC_ISA
