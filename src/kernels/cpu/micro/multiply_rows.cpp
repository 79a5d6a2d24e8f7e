#include "micro/multiply_rows.h"

namespace heurcache::HC_ISA {
namespace {

template <class Word>
using Tile = void (*)(const Word* const*, const Runs&, const Word*, Word*, Index, bool);

template <class Word, int kRows, int kVectors>
void multiply_tile(const Word* const* starts, const Runs& runs, const Word* panel, Word* target,
                   Index pitch, bool add) {
  constexpr int kStep = kLanesOf<Word>;
  const Word* rows[kRows];
  HC_UNROLL
  for (int r = 0; r < kRows; ++r) {
    rows[r] = starts[r];
    __builtin_prefetch(target + r * pitch + kVectors * kStep - 1, 1);
  }
  RegisterTile<kRows, kVectors, Word> tile;
  Index outer = 0, inner = 0;
  do {
    Index at = outer * runs.outer_step + inner * runs.inner_step;
    const Index end = at + runs.length;
    do {
      tile.add(panel, [&](int r) HC_LAMBDA { return rows[r][at]; });
      panel += kPanelOf<Word>;
    } while (++at != end);
    if (++inner == runs.inner) inner = 0, ++outer;
  } while (outer != runs.outer);
  HC_UNROLL
  for (int r = 0; r < kRows; ++r, target += pitch) {
    HC_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      auto* place = reinterpret_cast<Arithmetic<Word>*>(target + v * kStep);
      store(place, add ? load(place) + tile.sums[r][v] : tile.sums[r][v]);
    }
  }
}

template <class Word, int kVectors>
constexpr Tile<Word> kTiles[kTileRows] = {
    multiply_tile<Word, 1, kVectors>, multiply_tile<Word, 2, kVectors>,
    multiply_tile<Word, 3, kVectors>, multiply_tile<Word, 4, kVectors>,
    multiply_tile<Word, 5, kVectors>, multiply_tile<Word, 6, kVectors>};

}  // namespace

template <class Word>
void multiply_rows(const Word* const* rows, Index row_count, const Runs& runs, const Word* panels,
                   Index columns, Word* sums, Index pitch, bool add) {
  constexpr int kWidth = kPanelOf<Word>;
  const Tile<Word> whole = kTiles<Word, kPanelVectors>[row_count - 1];
  const Tile<Word> half = kTiles<Word, kPanelVectors / 2>[row_count - 1];
  const Index panel_words = runs.outer * runs.inner * runs.length * kWidth;
  for (; columns >= kWidth; columns -= kWidth, sums += kWidth, panels += panel_words) {
    whole(rows, runs, panels, sums, pitch, add);
  }
  if (columns == kWidth / 2) {
    half(rows, runs, panels, sums, pitch, add);
  } else if (columns) {
    Word edge[kTileRows * kWidth];
    (columns > kWidth / 2 ? whole : half)(rows, runs, panels, edge, kWidth, false);
    // Partial loads and stores exist only for floats, so words are counted as floats.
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

template void multiply_rows(const float* const*, Index, const Runs&, const float*, Index, float*,
                            Index, bool);
template void multiply_rows(const double* const*, Index, const Runs&, const double*, Index, double*,
                            Index, bool);
template void multiply_rows(const std::int32_t* const*, Index, const Runs&, const std::int32_t*,
                            Index, std::int32_t*, Index, bool);

}  // namespace heurcache::HC_ISA
