// What the loops over many small products share. All of them add a sum's terms in order, so a
// product's bits do not depend on which loop computes it.
#pragma once

#include "matmul/products.h"

namespace heurcache::HC_ISA {

// Products that lie at equal steps.
struct Run {
  Index count, m, n, k;
  Matrices first;
  BatchAxis step;
};

template <class T, int kWidth>
struct LanesOf {
  using Value = Vector<T, kWidth>;
  using Unaligned = typename VectorOf<T, kWidth>::unaligned;
};

template <class T>
struct LanesOf<T, 1> {
  using Value = T;
  using Unaligned = T;
};

// a * b + c, for a vector of any width or a number. Left to themselves, compilers fuse some chains
// of these and not others.
template <class Value>
HC_INLINE Value fused(Value a, Value b, Value c) {
#if defined(__FMA__)
  if constexpr (std::is_floating_point_v<Value>) {
    if constexpr (sizeof(Value) == 4) return __builtin_fmaf(a, b, c);
    if constexpr (sizeof(Value) == 8) return __builtin_fma(a, b, c);
  } else if constexpr (sizeof(Value) == 16) {
    if constexpr (sizeof(a[0]) == 4) return _mm_fmadd_ps(a, b, c);
    if constexpr (sizeof(a[0]) == 8) return _mm_fmadd_pd(a, b, c);
  } else if constexpr (sizeof(Value) == 32) {
    if constexpr (sizeof(a[0]) == 4) return _mm256_fmadd_ps(a, b, c);
    if constexpr (sizeof(a[0]) == 8) return _mm256_fmadd_pd(a, b, c);
  }
#if defined(__AVX512F__)
  else if constexpr (sizeof(Value) == 64) {
    if constexpr (sizeof(a[0]) == 4) return _mm512_fmadd_ps(a, b, c);
    if constexpr (sizeof(a[0]) == 8) return _mm512_fmadd_pd(a, b, c);
  }
#endif
#endif
  return a * b + c;
}

// A loop for matrices that follow each other with no gaps. It reads and writes whole vectors, which
// reach into the next matrices, so the last `spare` products of a run are left to another loop.
struct DenseLoop {
  void (*multiply)(const Run&, const DenseLoop&);  // Null if there is none for the shape.
  double cycles;                                   // For one product.
  Index spare;
  bool prefetches;
  // Where one vector holds whole products: how many, and for each 32 bits of it the places of its
  // first factors.
  Index products;
  std::int32_t a_places[kLanes], b_places[kLanes];
};

template <class T>
DenseLoop plan_dense_loop(const Products& p);

}  // namespace heurcache::HC_ISA
