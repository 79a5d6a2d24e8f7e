// Weighted sums of shifted rows, which every pass of a direct filter is made of.
#pragma once

#include "filter/rows.h"

namespace heurcache::HC_ISA::filter {

// The arithmetic of a pass. Shorts hold whole numbers, or else fractions: those are summed in pairs
// that share a weight, and each product keeps its upper 16 bits.
template <class Value, bool kIsFraction = false>
struct Numbers {
  using T = Value;
  static constexpr bool kFraction = kIsFraction;
};

using Single = Numbers<float>;
using Double = Numbers<double>;
using Whole = Numbers<Short>;
using Fraction = Numbers<Short, true>;

constexpr int kFractionBits = 7;  // Two pixels then fit in a Short.
constexpr Index kFewTerms = 6;

template <class T>
struct Term {
  int row, offset;
  int other_row, other_offset;  // For fractions only.
  T weight, next_weight;
};

template <class T>
struct Pass {
  Term<T>* terms;
  Index count;
  // So many of the first terms stand for two: `next_weight` is for the values one vector further
  // on, which the neighbouring sum loads anyway. For floats only.
  Index twofold;
  T bias;  // For fractions, it centres the error of dropping the products' lower bits.

  HC_INLINE bool is_short() const { return count > 0 && count <= kFewTerms && !twofold; }
};

// Rows of `x` and `out` that are used next, and are worth fetching during the arithmetic.
struct Ahead {
  const char* rows[2];
  Index element_bytes[2];  // 0 for no row.
};

// Every run of sums must have at least this many vectors. Buffers allow for it.
constexpr int kFewestVectors = 2;

constexpr int kBlockVectors = 8;

// target[i] = the sum over the terms of weight * rows[row][offset + i], for i from `begin` to
// `end`. It may compute some earlier ones again.
template <class A, class T = typename A::T>
void sum_terms(const Pass<T>& pass, const T* const* rows, Index begin, Index end, T* target,
               const Ahead& ahead = {});

// The same for a short pass, whose sums are results: they get `offset`, and are clamped to bytes.
template <class A>
void sum_to_bytes(Pass<Short> pass, const Short* const* rows, Index count, Short offset,
                  std::uint8_t* target, const Ahead& ahead);

// Steps a sum of whole numbers down one row: adds `entering` to `total`, writes that times
// `weight`, and subtracts `leaving`.
template <class A, class T = typename A::T>
void slide(T* total, const T* entering, const T* leaving, T weight, Index count, T* target);

// total[i] += weight * row[i]. If `first` is not null, target[i] is then first[i] + total[i].
template <class T>
void accumulate(T* total, const T* row, T weight, Index count, const T* first = nullptr,
                T* target = nullptr);

// row[i] = weight * row[i] + next[i]
template <class T>
void prepend(T* row, T weight, const T* next, Index count);

}  // namespace heurcache::HC_ISA::filter
