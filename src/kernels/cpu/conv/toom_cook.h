// The one-dimensional transforms of Winograd's minimal filtering, derived at compile time.
//
// With N points, N inputs and R taps give N - R + 1 outputs. The points are zero, some pairs ±p and
// infinity, in that order. A pair shares its even and odd parts, which halves the work.
#pragma once

#include "simd/simd.h"

namespace heurcache::HC_ISA::conv {

template <int kPoints>
struct ToomCook {
  static constexpr int kPairs = kPoints / 2 - 1;

  // Points that lie on both sides of 1 keep the transforms well conditioned. Their powers are
  // exact in float32.
  static constexpr double point(int pair) {
    if (kPoints == 6) return pair == 0 ? 0.625 : 1.5;
    return pair == 0 ? 1 : pair == 1 ? 2 : 0.5;
  }

  struct Tables {
    float powers[kPairs][kPoints];
    // The polynomial in x² whose roots are all the pairs, and those that lack one pair each.
    float all[kPairs + 1];
    float others[kPairs][kPairs + 1];
    // What makes each point's Lagrange polynomial 1 there.
    float zero_scale, pair_scale[kPairs];
  };

  static constexpr void expand(int skipped, float (&polynomial)[kPairs + 1]) {
    polynomial[0] = 1;
    for (int pair = 0; pair < kPairs; ++pair) {
      if (pair == skipped) continue;
      for (int k = kPairs; k >= 0; --k) {
        polynomial[k] =
            float((k ? polynomial[k - 1] : 0) - point(pair) * point(pair) * polynomial[k]);
      }
    }
  }

  static constexpr Tables derive() {
    Tables t{};
    expand(-1, t.all);
    t.zero_scale = 1 / t.all[0];
    for (int pair = 0; pair < kPairs; ++pair) {
      expand(pair, t.others[pair]);
      const double square = point(pair) * point(pair);
      double power = 1, value = 2 * square;
      for (int k = 0; k < kPoints; ++k, power *= point(pair)) t.powers[pair][k] = float(power);
      for (int other = 0; other < kPairs; ++other) {
        if (other != pair) value *= square - point(other) * point(other);
      }
      t.pair_scale[pair] = float(1 / value);
    }
    return t;
  }

  static constexpr Tables kTables = derive();

  // The sum of polynomial[k] * d[2 * k], for a polynomial whose leading coefficient is 1.
  template <int kDegree>
  HC_INLINE static Floats combine(const float* polynomial, const Floats* d) {
    Floats sum = d[2 * kDegree];
    HC_UNROLL
    for (int k = 0; k < kDegree; ++k) sum += polynomial[k] * d[2 * k];
    return sum;
  }

  HC_INLINE static void input(const Floats (&d)[kPoints], Floats (&v)[kPoints]) {
    v[0] = combine<kPairs>(kTables.all, d);
    v[kPoints - 1] = combine<kPairs>(kTables.all, d + 1);
    HC_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      const Floats odd = combine<kPairs - 1>(kTables.others[pair], d + 1);
      const Floats even = combine<kPairs - 1>(kTables.others[pair], d + 2);
      v[2 * pair + 1] = even + kTables.powers[pair][1] * odd;
      v[2 * pair + 2] = even - kTables.powers[pair][1] * odd;
    }
  }

  template <int kTaps>
  HC_INLINE static void filter(const Floats (&g)[kTaps], Floats (&u)[kPoints]) {
    u[0] = g[0] * kTables.zero_scale;
    u[kPoints - 1] = g[kTaps - 1];
    HC_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      const float scale = kTables.pair_scale[pair];
      Floats parts[2] = {g[0] * scale, g[1] * (scale * kTables.powers[pair][1])};
      HC_UNROLL
      for (int k = 2; k < kTaps; ++k) parts[k % 2] += g[k] * (scale * kTables.powers[pair][k]);
      u[2 * pair + 1] = parts[0] + parts[1];
      u[2 * pair + 2] = parts[0] - parts[1];
    }
  }

  template <int kOutputs>
  HC_INLINE static void output(const Floats (&m)[kPoints], Floats (&y)[kOutputs]) {
    Floats parts[2][kPairs];
    HC_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      parts[0][pair] = m[2 * pair + 1] + m[2 * pair + 2];
      parts[1][pair] = m[2 * pair + 1] - m[2 * pair + 2];
    }
    HC_UNROLL
    for (int i = 0; i < kOutputs; ++i) {
      y[i] = parts[i % 2][0] * kTables.powers[0][i];
      if (i == 0) y[i] += m[0];
      if (i == kOutputs - 1) y[i] += m[kPoints - 1];
      HC_UNROLL
      for (int pair = 1; pair < kPairs; ++pair)
        y[i] += parts[i % 2][pair] * kTables.powers[pair][i];
    }
  }
};

}  // namespace heurcache::HC_ISA::conv
