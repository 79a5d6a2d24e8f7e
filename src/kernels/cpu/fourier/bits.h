// A set of a tile's elements, as one bit for each in row-major order.
#pragma once

#include "simd/convert.h"

namespace heurcache::HC_ISA {

// The result of a comparison of vectors, with lane i in bit i.
template <class Mask>
HC_INLINE unsigned to_bits(Mask mask) {
  [[maybe_unused]] constexpr bool kWide = sizeof(mask[0]) == 8;
#if defined(__AVX512DQ__) && HC_VECTOR_BYTES == 64
  return kWide ? _mm512_movepi64_mask(__m512i(mask)) : _mm512_movepi32_mask(__m512i(mask));
#elif defined(__AVX2__) && HC_VECTOR_BYTES == 32
  return kWide ? _mm256_movemask_pd(__m256d(mask)) : _mm256_movemask_ps(__m256(mask));
#else
  unsigned bits = 0;
  HC_UNROLL
  for (unsigned lane = 0; lane < sizeof mask / sizeof mask[0]; ++lane) {
    bits |= unsigned(mask[lane] & 1) << lane;
  }
  return bits;
#endif
}

// The reverse, for vectors of T.
template <class T>
HC_INLINE auto to_mask(unsigned bits) {
  decltype(Vector<T>{} < 0) each{};
  HC_UNROLL
  for (int lane = 0; lane < kLanesOf<T>; ++lane) each[lane] = 1 << lane;
  return (each & int(bits)) != 0;
}

struct Bits {
  using Word = std::uint64_t;
  typedef std::uint16_t Group __attribute__((may_alias));
  static constexpr int kStep = kLanesOf<Word>;

  Word* words;
  Index count;  // Of words. Two vectors of zeros follow them.

  HC_INLINE static Index words_for(Index size) { return round_up(size / 64, 8) + 16; }

  // The sixteen elements from `place`, which is a multiple of 16.
  HC_INLINE Group& group(Index place) const { return reinterpret_cast<Group*>(words)[place >> 4]; }

  // The elements from `place` to the end of its group, in the lowest bits.
  HC_INLINE unsigned from(Index place) const { return group(place) >> (place & 15); }

  HC_INLINE void clear() const { __builtin_memset(words, 0, words_for(64 * count) * 8); }

  HC_INLINE bool any() const {
    Word all = 0;
    for (Index i = 0; i < count; ++i) all |= words[i];
    return all;
  }

  // Adds up to 64 elements from `place` on. Those before the first element are dropped.
  HC_INLINE void add(Index place, Word bits) const {
    if (place <= -64) return;
    if (place < 0) bits >>= -place, place = 0;
    words[place >> 6] |= bits << (place & 63);
    words[(place >> 6) + 1] |= bits >> 1 >> (63 - (place & 63));
  }

  HC_INLINE void add_run(Index place, Index length) const {
    for (; length > 0; place += 64, length -= 64) {
      add(place, ~Word{} >> max<Index>(64 - length, 0));
    }
  }

  // Adds each element that has a member among the `taps` elements, `stride` apart, that it starts.
  HC_INLINE void widen(Index taps, Index stride) const {
    for (Index span = 1; span < taps; span *= 2) {
      const Index shift = min(span, taps - span) * stride, skip = shift >> 6, rest = shift & 63;
      for (Index i = 0; i + skip < count; i += kStep) {
        const Word* source = words + i + skip;
        store(words + i,
              load(words + i) | load(source) >> rest | load(source + 1) << 1 << (63 - rest));
      }
    }
  }
};

}  // namespace heurcache::HC_ISA
