#include "micro/filter_rows.h"

namespace heurcache::HC_ISA {
namespace {

// Adds one input row into the result's rows from kFirst to kLast.
template <int kSide, int kFirst, int kLast, class T, int kHigh, int kWide>
HC_INLINE void add_row(Vector<T> (&sums)[kHigh][kWide], const FilterWindow<T>& w, Index y,
                       Index x) {
  const T *row = w.rows[y] + x, *taps[kHigh];
  HC_UNROLL
  for (int r = kFirst; r <= kLast; ++r) taps[r] = w.kernel + (y - r) * (kSide ? kSide : w.width);
  const auto add_tap = [&](Index tap, const T* source) HC_LAMBDA {
    HC_UNROLL
    for (int v = 0; v < kWide; ++v) {
      Vector<T> pixels = load(source + v * kLanesOf<T>);
#if defined(__AVX2__) && HC_VECTOR_BYTES == 32
      asm("" : "+x"(pixels));  // One unaligned load, and not one inside each multiplication.
#endif
      HC_UNROLL
      for (int r = kFirst; r <= kLast; ++r) sums[r][v] += pixels * taps[r][tap];
    }
  };
  if constexpr (kSide) {
    HC_UNROLL
    for (int tap = 0; tap < kSide; ++tap) add_tap(tap, row + tap);
  } else {
    Index tap = 0;
    do {
      add_tap(tap, row + (w.offsets ? w.offsets[tap] : tap * w.spacing));
    } while (++tap < w.width);
  }
}

// `count` is at least a block's width: the last block moves back to overlap the one before.
// kSide is 0, or the side of a square kernel of neighbouring taps, whose loops are then unrolled.
template <class T, int kHigh, int kWide, int kSide = 0>
HC_NOINLINE void filter_blocks(const FilterWindow<T> w, Index count, T* target, Index pitch) {
  constexpr Index kBlock = kWide * kLanesOf<T>;
  const Index height = kSide ? kSide : w.height;
  for (Index next = 0; next < count; next += kBlock) {
    const Index x = min(next, count - kBlock);
    HC_UNROLL
    for (int r = 0; r < kHigh; ++r) {
      HC_UNROLL
      for (Index i = 0; i < kBlock; i += 64 / sizeof(T)) {
        if (w.ahead) __builtin_prefetch(w.ahead + r * w.ahead_pitch + x + i);
      }
    }
    Vector<T> sums[kHigh][kWide] = {};
    FilterWindow<T> plane = w;
    for (Index z = 0; z < (kSide ? 1 : w.depth); ++z) {
      if constexpr (kHigh == 1) {
        for (Index y = 0; y < height; ++y) add_row<kSide, 0, 0>(sums, plane, y, x);
      } else {
        add_row<kSide, 0, 0>(sums, plane, 0, x);
        add_row<kSide, 0, 1>(sums, plane, 1, x);
        for (Index y = 2; y < height; ++y) add_row<kSide, 0, 2>(sums, plane, y, x);
        add_row<kSide, 1, 2>(sums, plane, height, x);
        add_row<kSide, 2, 2>(sums, plane, height + 1, x);
      }
      plane.rows += height + kFilterRows - 1, plane.kernel += height * w.width;
    }
    HC_UNROLL
    for (int r = 0; r < kHigh; ++r) {
      HC_UNROLL
      for (int v = 0; v < kWide; ++v) store(target + r * pitch + x + v * kLanesOf<T>, sums[r][v]);
    }
  }
}

}  // namespace

template <class T>
void filter_rows(const FilterWindow<T>& w, Index high, Index count, T* target, Index pitch) {
  count = max<Index>(count, (high == 1 ? kFilterRowVectors : kFilterVectors) * kLanesOf<T>);
  if (high == 1) {
    filter_blocks<T, 1, kFilterRowVectors>(w, count, target, pitch);
  } else if (w.depth == 1 && w.height == 3 && w.width == 3 && !w.offsets && w.spacing == 1) {
    filter_blocks<T, kFilterRows, kFilterVectors, 3>(w, count, target, pitch);
  } else {
    filter_blocks<T, kFilterRows, kFilterVectors>(w, count, target, pitch);
  }
}

template void filter_rows(const FilterWindow<float>&, Index, Index, float*, Index);
template void filter_rows(const FilterWindow<double>&, Index, Index, double*, Index);

}  // namespace heurcache::HC_ISA
