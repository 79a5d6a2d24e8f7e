// The register tile: the innermost loop of every kernel that is shaped like a matrix product. It
// holds the sums of a few rows by one panel of columns.
//
// A word is a float, a double, or an int32 that holds a pair of 16-bit integers. A panel is a strip
// of the right operand: kPanelOf<Word> words for each step of the sum, one step after another.
#pragma once

#include "simd/convert.h"

namespace heurcache::HC_ISA {

// The sums, one step of the panel and one broadcast input fill the registers.
constexpr int kTileRows = 6;
constexpr int kPanelVectors = kRegisters / 8;

template <class Word>
constexpr int kPanelOf = kPanelVectors * kLanesOf<Word>;
constexpr Index kPanel = kPanelOf<float>;
// A larger panel, with the next one and the input, may not fit a core's own cache.
constexpr Index kDeepPanelBytes = Index{256} << 10;

// In each lane, the sum of the products of the two words' halves.
HC_INLINE Ints multiply_pairs(Ints a, Ints b) {
#if defined(__AVX512BW__) && HC_VECTOR_BYTES == 64
  return Ints(_mm512_madd_epi16(__m512i(a), __m512i(b)));
#elif defined(__AVX2__) && HC_VECTOR_BYTES == 32
  return Ints(_mm256_madd_epi16(__m256i(a), __m256i(b)));
#elif defined(__SSE2__) && HC_VECTOR_BYTES == 16
  return __builtin_ia32_pmaddwd128(Vector<short>(a), Vector<short>(b));
#elif defined(__aarch64__) && HC_VECTOR_BYTES == 16
  const int16x8_t x = int16x8_t(a), y = int16x8_t(b);
  return vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
#else
  return (Ints(UInts(a) << 16) >> 16) * (Ints(UInts(b) << 16) >> 16) + (a >> 16) * (b >> 16);
#endif
}

HC_INLINE void accumulate(Floats& sum, Floats a, Floats b) { sum = multiply_add(a, b, sum); }
HC_INLINE void accumulate(Vector<double>& sum, Vector<double> a, Vector<double> b) { sum += a * b; }
HC_INLINE void accumulate(UInts& sum, Ints a, Ints b) { sum += UInts(multiply_pairs(a, b)); }

template <int kRows, int kVectors, class Word = float>
struct RegisterTile {
  using Sums = Vector<Arithmetic<Word>>;

  Sums sums[kRows][kVectors];

  HC_INLINE RegisterTile() {
    HC_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = Sums{};
  }

  // Adds input(row) times one step of the panel to each row of sums.
  template <class Input>
  HC_INLINE void add(const Word* step, const Input& input) {
    Vector<Word> right[kVectors];
    HC_UNROLL
    for (int v = 0; v < kVectors; ++v) right[v] = load(step + v * kLanesOf<Word>);
    HC_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Vector<Word> left = splat(input(row));
      HC_UNROLL
      for (int v = 0; v < kVectors; ++v) accumulate(sums[row][v], left, right[v]);
    }
  }
};

// Prefetches the next panel of floats while this one is in use, since a network's weights are
// seldom in cache. Each of the `tiles` that use this panel fetches an equal part.
struct Prefetcher {
  std::uintptr_t address;  // Not a pointer, since it runs past the last panel.
  Index step;              // Bytes for each step of the panel.

  HC_INLINE explicit Prefetcher(Index tiles)
      : address(0), step(ceil_div(kPanel * sizeof(float), tiles)) {}

  HC_INLINE void start_at(const float* weights, Index distance) {
    address = reinterpret_cast<std::uintptr_t>(weights) + distance * sizeof(float);
  }

  HC_INLINE void fetch() {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
    address += step;
  }

  // Where few tiles share a wide panel, a step is longer than a cache line.
  HC_INLINE void fetch_densely() {
    if constexpr (kPanel > 16) {
      __builtin_prefetch(reinterpret_cast<const void*>(address + step / 2), 0, 2);
    }
    fetch();
  }
};

}  // namespace heurcache::HC_ISA
