// Turns one call's weights into passes of direct sums.
//
// A separable kernel takes a pass down the columns, one along the rows and one across the planes.
// Any other takes one pass. Equal weights take running sums down the columns, and along the rows
// sums of sums. Floats are never subtracted from a running sum, so a NaN or a huge value leaves no
// trace after its last window.
#pragma once

#include "filter/sums.h"
#include "micro/filter_rows.h"

namespace heurcache::HC_ISA::filter {

// Each level along a row sums this many values of the one before.
constexpr int kRadix = 4, kMostLevels = 3;

enum class Downwards {
  kNothing,
  kTerms,     // Those of a factor, or of a whole kernel with gaps.
  kBlock,     // A whole kernel, in register tiles.
  kSliding,   // Equal weights on whole numbers: add a row, and subtract one.
  kSegments,  // Equal weights on floats: the tail of one run of rows, plus the head of the next.
};

// Which passes the weights take, whatever the arithmetic.
struct Outline {
  bool separable;
  Downwards downwards;
  int levels;
  Index terms[3];  // About how many each axis costs.

  // `weights` is null for a kernel of no special kind.
  Outline(const FilterProblem& p, const Geometry& g, const Weights* weights);

  // For one job, with sums of `word` bytes.
  double cycles(const FilterProblem& p, const Geometry& g, Index word) const;
};

template <class A>
struct Program {
  using T = typename A::T;

  Outline outline;
  Pass<T> across{}, down{}, along{}, levels[kMostLevels]{};
  T* block = nullptr;  // The weights for kBlock.
  T running = 0;       // The weight for kSliding and kSegments.
  FixedPoint fixed{};
  double error = 0;  // Of fractions: a bound, in levels of the result.

  static Index bytes(const FilterProblem& p);
  Program(const Job& job, const Geometry& g, const Outline& outline, char* memory);
};

}  // namespace heurcache::HC_ISA::filter
