// Elementary functions on vectors of floats. Each passes NaN through.
#pragma once

#include "simd/simd.h"

namespace heurcache::HC_ISA {

constexpr float kInfinity = __builtin_inff();
constexpr float kLog2E = 1.44269504f;

// x86's maximum and minimum give their second operand if either is NaN.
HC_INLINE Floats at_least(Floats value, Floats floor) {
#if defined(__AVX512F__) && HC_VECTOR_BYTES == 64
  return _mm512_maskz_max_ps(0xffff, floor, value);
#elif defined(__AVX2__) && HC_VECTOR_BYTES == 32
  return _mm256_max_ps(floor, value);
#else
  return value < floor ? floor : value;
#endif
}

HC_INLINE Floats at_most(Floats value, Floats ceiling) {
#if defined(__AVX512F__) && HC_VECTOR_BYTES == 64
  return _mm512_maskz_min_ps(0xffff, ceiling, value);
#elif defined(__AVX2__) && HC_VECTOR_BYTES == 32
  return _mm256_min_ps(ceiling, value);
#else
  return value > ceiling ? ceiling : value;
#endif
}

HC_INLINE Floats clamp(Floats value, float floor, float ceiling) {
  return at_most(at_least(value, splat(floor)), splat(ceiling));
}

// A NaN in either operand is the result.
HC_INLINE Floats larger(Floats a, Floats b) { return b == b ? at_least(a, b) : b; }
HC_INLINE Floats smaller(Floats a, Floats b) { return b == b ? at_most(a, b) : b; }

HC_INLINE Floats magnitude(Floats x) { return Floats(Ints(x) & 0x7fffffff); }

// The greatest lane. A NaN may be missed.
HC_INLINE float max_lanes(Floats value) {
  HC_UNROLL
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    Floats other;
    HC_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) other[lane] = value[lane ^ distance];
    value = at_least(value, other);
  }
  return value[0];
}

// The coefficients start with the constant.
template <class... Higher>
HC_INLINE Floats polynomial(Floats x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(constant);
  } else {
    return multiply_add(polynomial(x, higher...), x, splat(constant));
  }
}

// 2 to the power x, within 2e-7 of the result. Results too small to be normal are zero, since
// arithmetic on them is slow.
HC_INLINE Floats power_of_two(Floats x) {
  // A minimax fit on [0, 1].
  const auto of_fraction = [](Floats f) HC_LAMBDA {
    return polynomial(f, 1.0f, 0.693151312f, 0.240164443f, 0.0557999374f, 0.00901699635f,
                      0.00186714609f);
  };
#if defined(__AVX512DQ__) && HC_VECTOR_BYTES == 64
  const __mmask16 normal = _mm512_cmp_ps_mask(x, splat(-126.0f), _CMP_NLT_UQ);
  const Floats fraction = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
  return _mm512_maskz_scalef_ps(normal, of_fraction(fraction), x);
#else
  // Adding it leaves the nearest integer, plus the exponent's bias, in the low bits.
  constexpr float kRounder = 0x1.8p23f + 127;
  x = clamp(x, -126.75f, 128.5f);
  const Floats shifted = (x - 0.5f) + kRounder;
  return of_fraction(x - (shifted - kRounder)) * Floats(Vector<std::uint32_t>(shifted) << 23);
#endif
}

// 1 / x for x from 1 up.
HC_INLINE Floats reciprocal(Floats x) {
#if defined(__AVX512F__) && HC_VECTOR_BYTES == 64
  // A step of Newton's method takes half as long as a division. The minimum drops the NaN that an
  // infinite x gives.
  const Floats guess = _mm512_maskz_rcp14_ps(0xffff, x), one = splat(1.0f);
  return multiply_add(guess, at_most(one, _mm512_fnmadd_ps(x, guess, one)), guess);
#else
  return 1.0f / x;
#endif
}

}  // namespace heurcache::HC_ISA
