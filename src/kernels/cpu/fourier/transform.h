// Fourier transforms of as many independent sequences as a vector has lanes.
//
// The forward transform leaves frequencies in a scrambled order, and the inverse takes them so. A
// convolution only multiplies two spectra, and never needs them sorted.
#pragma once

#include "simd/convert.h"

namespace heurcache::HC_ISA {

template <class T>
struct Complex {
  Vector<T> re, im;
};

// Whether n is a multiple of 4, with no factors but 2 and up to two 3s.
HC_INLINE bool is_transform_size(Index n) {
  if (n < 4 || n % 4) return false;
  for (int threes = 0; threes < 2 && n % 3 == 0; ++threes) n /= 3;
  return (n & (n - 1)) == 0;
}

template <class T>
struct Transform {
  Index size;
  T* roots;  // 2 * size values: exp(-2 pi i k / size) for each k.

  void fill_roots() const;
  // The frequency that the forward transform leaves at this place.
  Index frequency(Index place) const;
  void forward(Complex<T>* data) const;
  // The result is `size` times too large.
  void inverse(Complex<T>* data) const;
};

}  // namespace heurcache::HC_ISA
