#include "fourier/transform.h"

namespace heurcache::HC_ISA {
namespace {

template <class T>
HC_INLINE Complex<T> operator+(Complex<T> a, Complex<T> b) {
  return {a.re + b.re, a.im + b.im};
}

template <class T>
HC_INLINE Complex<T> operator-(Complex<T> a, Complex<T> b) {
  return {a.re - b.re, a.im - b.im};
}

// Sets `minus` to a - ib and `plus` to a + ib; the other way round for the inverse.
template <bool kInverse, class T>
HC_INLINE void quarter_turns(Complex<T> a, Complex<T> b, Complex<T>& minus, Complex<T>& plus) {
  (kInverse ? plus : minus) = {a.re + b.im, a.im - b.re};
  (kInverse ? minus : plus) = {a.re - b.im, a.im + b.re};
}

template <bool kInverse, class T, int kRadix>
HC_INLINE void butterfly(Complex<T> (&x)[kRadix]) {
  if constexpr (kRadix == 2) {
    const Complex<T> sum = x[0] + x[1];
    x[1] = x[0] - x[1], x[0] = sum;
  } else if constexpr (kRadix == 3) {
    constexpr T kSine = T(0.86602540378443864676);
    const Complex<T> sum = x[1] + x[2], difference = x[1] - x[2];
    const Complex<T> middle{x[0].re - T(0.5) * sum.re, x[0].im - T(0.5) * sum.im};
    x[0] = x[0] + sum;
    quarter_turns<kInverse, T>(middle, {kSine * difference.re, kSine * difference.im}, x[1], x[2]);
  } else {
    const Complex<T> even = x[0] + x[2], odd = x[1] + x[3];
    quarter_turns<kInverse>(x[0] - x[2], x[1] - x[3], x[1], x[3]);
    x[0] = even + odd, x[2] = even - odd;
  }
}

// One butterfly in each block of kRadix * gap elements, with roots[r * root_step] on its r-th leg.
template <int kRadix, bool kInverse, bool kTwiddles, class T>
HC_INLINE void butterflies(Complex<T>* data, Index size, Index gap, const T* roots,
                           Index root_step) {
  Complex<T> root[kRadix];
  HC_UNROLL
  for (int r = 1; r < kRadix; ++r) {
    root[r] = {splat(roots[2 * r * root_step]), splat(roots[2 * r * root_step + 1])};
  }
  Index start = 0;
  do {
    Complex<T> x[kRadix];
    HC_UNROLL
    for (int r = 0; r < kRadix; ++r) {
      const Vector<T> re = data[start + r * gap].re, im = data[start + r * gap].im;
      x[r] = {re, im};
      if (kInverse && kTwiddles && r) {
        x[r] = {re * root[r].re + im * root[r].im, im * root[r].re - re * root[r].im};
      }
    }
    butterfly<kInverse>(x);
    HC_UNROLL
    for (int r = 0; r < kRadix; ++r) {
      const Vector<T> re = x[r].re, im = x[r].im;
      const bool twiddled = !kInverse && kTwiddles && r;
      data[start + r * gap].re = twiddled ? re * root[r].re - im * root[r].im : re;
      data[start + r * gap].im = twiddled ? im * root[r].re + re * root[r].im : im;
    }
  } while ((start += kRadix * gap) < size);
}

// Splits each of `blocks` blocks into kRadix parts of `gap` elements, or joins the parts.
template <int kRadix, bool kInverse, class T>
void pass(const Transform<T> t, Complex<T>* data, Index blocks, Index gap) {
  butterflies<kRadix, kInverse, false>(data, t.size, gap, t.roots, 0);
  for (Index j = 1; j < gap; ++j) {
    butterflies<kRadix, kInverse, true>(data + j, t.size, gap, t.roots, j * blocks);
  }
}

HC_INLINE int radix_of(Index length) {
  return length % 3 == 0 ? 3 : __builtin_ctzll(length) % 2 ? 2 : 4;
}

template <bool kInverse, class T>
void split(const Transform<T>& t, Complex<T>* data, Index blocks, Index length) {
  const int radix = radix_of(length);
  const bool three = radix == 3, two = radix == 2;
  const Index gap = three ? length / 3 : length >> (two ? 1 : 2);
  if (kInverse && gap > 1) split<true>(t, data, blocks * radix, gap);
  (three ? pass<3, kInverse, T>
   : two ? pass<2, kInverse, T>
         : pass<4, kInverse, T>)(t, data, blocks, gap);
  if (!kInverse && gap > 1) split<false>(t, data, blocks * radix, gap);
}

}  // namespace

template <class T>
void Transform<T>::fill_roots() const {
  // Each quarter of the circle is the one before, times -i.
  const Index quarter = size / 4;
  for (Index k = 0; k < quarter; ++k) {
    const double angle = -6.28318530717958647693 * double(k) / double(size);
    roots[2 * k] = T(__builtin_cos(angle)), roots[2 * k + 1] = T(__builtin_sin(angle));
  }
  for (Index k = quarter; k < size; ++k) {
    roots[2 * k] = roots[2 * (k - quarter) + 1], roots[2 * k + 1] = -roots[2 * (k - quarter)];
  }
}

template <class T>
Index Transform<T>::frequency(Index place) const {
  unsigned found = 0, rest = unsigned(place);
  for (unsigned length = unsigned(size), unit = 1; length > 1;) {
    const unsigned radix = radix_of(length);
    length /= radix;
    found += rest / length * unit;
    rest %= length, unit *= radix;
  }
  return found;
}

template <class T>
void Transform<T>::forward(Complex<T>* data) const {
  split<false>(*this, data, 1, size);
}

template <class T>
void Transform<T>::inverse(Complex<T>* data) const {
  split<true>(*this, data, 1, size);
}

template struct Transform<float>;
template struct Transform<double>;

}  // namespace heurcache::HC_ISA
