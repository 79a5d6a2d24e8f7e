// Moves one tile into a grid and its results out again, so that errors stay local.
//
// A transform's rounding error is relative to the largest value of the whole tile. So a result is
// accepted only if its own window holds a value of comparable size. For the other results the tile
// is transformed again without its large values, which none of their windows holds, and so on.
// If the large values are few, they are left out from the start and their terms are added directly.
// Results that need no transform are set directly: those of windows that hold only zeros, or a NaN
// or an infinity.
#pragma once

#include "fourier/bits.h"
#include "fourier/correlate.h"

namespace heurcache::HC_ISA {

constexpr int kTileBitSets = 6;

template <class T>
class Tile {
 public:
  // `part` is its half of the grid. An `index` past the last tile gives one of zeros.
  Tile(const Tiling& tiling, const Signal<T>& signal, char* memory, int part, Index index);

  // Fills the grid for the next transform. Returns whether any result will come from that.
  bool read();
  // Whether some results still need another transform.
  HC_INLINE bool unfinished() const { return unfinished_; }
  // Sets the accepted results of this transform aside.
  void keep(const KernelTraits<T>& kernel) const;
  // Writes all results, from the grid or else from those that were kept.
  void write(const KernelTraits<T>& kernel, bool kept) const;

 private:
  struct Scaling;
  struct Outlier {
    int z, y, x;
    T value;
  };
  static constexpr int kMaxOutliers = 256;

  template <class Visit>
  void for_inputs(const Visit& visit) const;
  template <class Visit>
  void for_results(const Visit& visit) const;
  void widen(const Bits& bits) const;
  void fill_grid();
  void scale_and_mark();
  int list_outliers();
  void add_outliers(Index z, Index y, T* results) const;
  void mark_not_finite();
  void add_terms(const Bits& values, int sign) const;

  const Tiling& t_;
  const Signal<T>& signal_;
  const Grid<T> grid_, kept_;
  const T* const kernel_;
  T* const buffer_;
  const int part_;
  Index start_[3], results_[3];
  // Sets of results: those that wait for a transform, those that this one gives, those that are
  // zero, and those with a term of plus or minus infinity. A NaN counts as both.
  Bits pending_, accepted_, zero_, rising_, falling_, spare_;
  T ceiling_;  // Larger magnitudes are left out.
  T lowest_ = 0, highest_ = 0, unit_ = 1;
  bool first_ = true, unfinished_ = true, has_zeros_ = false, has_infinities_ = false;
  int outlier_count_ = 0;
  Outlier outliers_[kMaxOutliers];
};

}  // namespace heurcache::HC_ISA
