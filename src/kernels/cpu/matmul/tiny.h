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
