// Two real tiles as one complex one, stored in strips of a vector's width so that a transform down
// the columns works within the first-level cache.
#pragma once

#include "fourier/transform.h"

namespace heurcache::HC_ISA {

template <class T>
struct Grid {
  static constexpr int kStep = kLanesOf<T>;

  Complex<T>* data;
  Index height, width;  // The planes of a 3-D tile lie one below the other.

  // The spare element keeps the strips of one row in different cache sets.
  HC_INLINE static Index bytes(Index height, Index width) {
    return width / kStep * (height + 1) * sizeof(Complex<T>);
  }

  HC_INLINE Complex<T>* strip(Index x) const { return data + x / kStep * (height + 1); }

  // The vector that holds column x of row y, in the first tile or the second.
  HC_INLINE Vector<T>& at(int tile, Index y, Index x) const {
    return tile ? strip(x)[y].im : strip(x)[y].re;
  }

  // Copies kStep rows into `line`, as one sequence in each lane.
  HC_INLINE void gather_rows(Index y, Complex<T>* line) const {
    for (Index x = 0; x < width; x += kStep) transpose_square(strip(x) + y, line + x);
  }

  HC_INLINE void scatter_rows(Index y, Index columns, const Complex<T>* line) const {
    for (Index x = 0; x < columns; x += kStep) transpose_square(line + x, strip(x) + y);
  }

 private:
  HC_INLINE static void transpose_square(const Complex<T>* source, Complex<T>* target) {
    Vector<T> square[kStep];
    HC_UNROLL
    for (int i = 0; i < kStep; ++i) square[i] = source[i].re;
    transpose(square);
    HC_UNROLL
    for (int i = 0; i < kStep; ++i) target[i].re = square[i], square[i] = source[i].im;
    transpose(square);
    HC_UNROLL
    for (int i = 0; i < kStep; ++i) target[i].im = square[i];
  }
};

}  // namespace heurcache::HC_ISA
