// Loops over a run of floats, a vector at a time.
#pragma once

#include "simd/strided.h"

namespace heurcache::HC_ISA {

// Calls body(i, lanes) for each vector of a run. Only the last has fewer than kLanes.
template <class Body>
HC_INLINE void for_vectors(Index count, const Body& body) {
  Index i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, kLanes);
  if (i < count) body(i, int(count - i));
}

// The first lanes of a vector, and `others` in the rest.
HC_INLINE Floats first_lanes(Floats value, int lanes, float others) {
  return lanes == kLanes ? value : lane_numbers() < lanes ? value : splat(others);
}

// The sum of term(i, lanes) over a run. Stretches are summed apart, so that the error does not grow
// with its length.
template <class Term>
HC_INLINE double sum_of(Index count, const Term& term) {
  constexpr Index kStretch = 128 * kLanes;
  double total = 0;
  for (Index first = 0; first < count; first += kStretch) {
    Floats sum{}, other{};  // Two chains of additions, which take turns.
    for_vectors(min(kStretch, count - first), [&](Index i, int lanes) HC_LAMBDA {
      const Floats next = other + first_lanes(term(first + i, lanes), lanes, 0);
      other = sum, sum = next;
    });
    total += sum_lanes(sum + other);
  }
  return total;
}

}  // namespace heurcache::HC_ISA
