// Keeps NaNs, infinities and huge pixels out of a transform, which would spread them over the whole
// tile. They are zeroed on the way in, and their terms are added afterwards to just the results
// that they reach.
#pragma once

#include "conv/filter/grid.h"
#include "conv/filter/planes.h"

namespace heurcache::HC_ISA {

// Copies one tile into a grid without its outliers, and later writes its results with their terms.
template <class T>
struct CheckedTile {
  const Plane<T>& plane;
  Grid<T> grid;
  int part;         // Of the grid: 0 or 1.
  Index top, left;  // In the result, and in the padded image.
  T* bounds;        // For each row of the grid, a bound on its magnitudes.
  T* buffer;        // Three rows of the grid.

  // Pixels of a greater magnitude are outliers.
  T threshold = 0;
  bool clean = true;

  // `limit` is the largest magnitude that cannot overflow.
  void read(T limit);

  // Takes the correlation from the grid, times `scale`. Each row of `reversed` is one of the kernel
  // from right to left, and a vector's worth of memory on either side of it can be read.
  void write(T scale, const T* reversed) const;

 private:
  void remove_outliers(T limit);
  void add_terms(T pixel, Index y, Index x, const T* reversed) const;
};

}  // namespace heurcache::HC_ISA
