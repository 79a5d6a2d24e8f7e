// Vectors whose lanes lie any distance apart in memory.
#pragma once

#include "simd/simd.h"

namespace heurcache::HC_ISA {

Floats gather(const float* source, Index stride, int count);
void scatter(float* target, Index stride, Floats value, int count);

HC_INLINE int lanes_left(Index count) { return int(min<Index>(count, kLanes)); }

// Only the first `count` lanes are read; the others are zero unless the stride is.
HC_INLINE Floats load_strided(const float* source, Index stride, int count) {
  if (stride == 1) return count == kLanes ? load(source) : load_first(source, count);
  return stride == 0 ? splat(*source) : gather(source, stride, count);
}

HC_INLINE void store_strided(float* target, Index stride, Floats value, int count) {
  if (stride == 1) return store_first(target, value, count);
  scatter(target, stride, value, count);
}

struct EvenLanes {
  static constexpr int lane(int i) { return 2 * i; }
};

// Every second float of two adjacent vectors.
HC_INLINE Floats load_even(const float* source) {
  return shuffle<EvenLanes>(load(source), load(source + kLanes));
}

// Reads `rows` rows of `columns` adjacent floats, and transposes them. Whatever is missing from a
// full square is zero.
HC_INLINE void load_transposed(const float* source, Index stride, int rows, int columns,
                               Floats (&square)[kLanes]) {
  if (rows == kLanes && columns == kLanes) {
    HC_UNROLL
    for (int i = 0; i < kLanes; ++i) square[i] = load(source + i * stride);
  } else {
    HC_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      square[i] = i < rows ? load_first(source + i * stride, columns) : Floats{};
    }
  }
  transpose(square);
}

}  // namespace heurcache::HC_ISA
