// The functions of activations.def, on vectors of floats and on doubles. Each passes NaN through.
#pragma once

#include "simd/simd.h"

namespace heurcache::HC_ISA {

HC_INLINE Floats relu(Floats x) {
#if defined(__AVX2__) && HC_VECTOR_BYTES == 32
  return _mm256_max_ps(Floats{}, x);  // Gives its second operand if either is NaN.
#else
  return x < 0.0f ? Floats{} : x;
#endif
}

// exp(x) for x <= 0, within two units in the last place. Results too small to be normal are zero.
HC_INLINE Floats exp_of_negative(Floats x) {
  constexpr float kRounder = 0x1.8p23f;  // Adding it leaves the nearest integer in the low bits.
  const Floats shifted = x * 1.44269504f + kRounder;
  const Floats n = shifted - kRounder;
  // ln 2 in two parts, the first so short that its product with n is exact.
  const Floats r = (x - n * 0.693359375f) + n * 2.12194440e-4f;
  Floats series = r * (1.0f / 5040) + 1.0f / 720;
  series = series * r + 1.0f / 120;
  series = series * r + 1.0f / 24;
  series = series * r + 1.0f / 6;
  series = series * r + 0.5f;
  series = series * r + 1.0f;
  series = series * r + 1.0f;
  const Floats power = Floats((Vector<std::uint32_t>(shifted) + 127u) << 23);
  return x < -87.3f ? Floats{} : series * power;
}

HC_INLINE Floats sigmoid(Floats x) {
  const Floats e = exp_of_negative(x < 0.0f ? x : -x);
  return (x < 0.0f ? e : splat(1.0f)) / (1.0f + e);
}

HC_INLINE Floats hswish(Floats x) {
  const Floats gate = relu(x + 3.0f) * (1.0f / 6);
  return x * (gate > 1.0f ? splat(1.0f) : gate);
}

HC_INLINE double relu(double x) { return x < 0 ? 0 : x; }
HC_INLINE double sigmoid(double x) { return 1 / (1 + __builtin_exp(-x)); }
HC_INLINE double hswish(double x) { return x * (min(max(x + 3, 0.0), 6.0) / 6); }

// Returns body(function) for the activation's function. A loop inside `body` is compiled once for
// each activation, and has no branch on it.
template <class Body>
HC_INLINE auto with_activation(Activation activation, const Body& body) {
  if (activation == Activation::kNone) return body([](auto x) HC_LAMBDA { return x; });
  switch (activation) {
#define HC_ACTIVATION(enumerator, name) \
  case Activation::enumerator:          \
    return body([](auto x) HC_LAMBDA { return name(x); });
#include "activations.def"
#undef HC_ACTIVATION
    default:
      __builtin_trap();  // Planning refuses any other.
  }
}

HC_INLINE Floats activate(Floats x, Activation activation) {
  return with_activation(activation, [&](auto function) HC_LAMBDA { return function(x); });
}

}  // namespace heurcache::HC_ISA
