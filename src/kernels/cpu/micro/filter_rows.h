// The register tile of a filter: direct sums with vectors along the rows. Each vector that is
// loaded is used for up to three rows of the result.
#pragma once

#include "simd/convert.h"

namespace heurcache::HC_ISA {

constexpr int kFilterRows = 3, kFilterVectors = 4;
// A single row needs more vectors to keep the adders busy.
constexpr int kFilterRowVectors = 8;

template <class T>
struct FilterWindow {
  const T* const* rows;  // The planes' rows start `height + kFilterRows - 1` entries apart.
  const T* kernel;
  const Index* offsets;  // Of a row's taps, or null if they lie `spacing` apart.
  Index spacing;
  Index depth, height, width;
  // The input rows that are copied next, if they are worth fetching during the arithmetic.
  const T* ahead;
  Index ahead_pitch;
};

// Computes `count` sums in each of `high` rows, which is 1, or kFilterRows for a kernel of several.
// It reads and writes as if `count` were at least kFilterRowVectors vectors. T is float or double.
template <class T>
void filter_rows(const FilterWindow<T>& window, Index high, Index count, T* target, Index pitch);

}  // namespace heurcache::HC_ISA
