// One real filter: a call is several of them if it is complex, interpolates or has many kernels.
#pragma once

#include "filter/problem.h"
#include "simd/block.h"

namespace heurcache::HC_ISA::filter {

HC_INLINE constexpr bool is_integer(DType dtype) { return dtype < DType::kFloat16; }

// With more channels than this, they alone make rows that are long enough.
constexpr Index kMostChannels = 63;

// A problem's axes as planes of rows of pixels. An axis that is missing has a length of 1.
struct Geometry {
  FilterAxis axes[3];
  FilterAxis channel;  // Interleaved in each row, which is filtered as if its kernel were dilated.
  int batch_rank;
  FilterAxis batch[kMaxDims];
  Index batch_size;
  bool invariant;

  // The filtered axes go last, and if there is one, the fastest of the others gives the rows.
  static Geometry for_transforms(const FilterProblem& p);
  // The fastest axis of `out` runs along the rows, filtered or not. If `invariant`, the rows
  // are filtered, so that the size of the batch cannot change the order of the passes.
  static Geometry for_direct_sums(const FilterProblem& p, bool invariant);

  HC_INLINE bool dense_x() const { return dense(axes[2].x, channel.x, axes[2].length); }
  HC_INLINE bool dense_out() const { return dense(axes[2].out, channel.out, axes[2].outputs); }

 private:
  HC_INLINE bool dense(Index pixel, Index element, Index pixels) const {
    return (channel.length == 1 || element == 1) && (pixels == 1 || pixel == channel.length);
  }
  void take_batch(const FilterProblem& p, int count);
};

// What a call found out about its kernel.
struct Weights {
  double* full;        // In row-major order, if `has_full`.
  double* factors[3];  // For each filtered axis, if `separable`.
  bool has_full, separable;
  bool integral, has_zeros, has_negatives;
  double sum, magnitude;  // Of the full kernel's weights, and of their absolute values.

  // Whether one pass over all the terms is faster than a pass for each axis.
  HC_INLINE static bool is_tiny(const FilterProblem& p) {
    return p.rank == 2 && !is_integer(p.x) && p.terms() <= 9;
  }

  // The doubles that `full` and `factors` need.
  static Index size(const FilterProblem& p, bool expands);

  // Reads a kernel, and factorises a full one if that changes no weight by more than a rounding.
  // Bit i of `parts` selects the imaginary part of factor i, or bit 0 that of a full kernel.
  void read(const FilterProblem& p, const char* kernel, int parts, double* memory);
  // Computes `full` from the factors. `size` must have allowed for it.
  void expand(const FilterProblem& p);

 private:
  bool factorise(const FilterProblem& p);
};

enum class Reading { kValues, kPresence, kPresentValues };  // The last two treat a NaN as 0.

enum class Writing {
  kStore,
  kAdd,
  kSubtract,
  kRenormalise,  // `out` holds the sums of the present weights.
};

struct Job {
  const FilterProblem& p;
  const Weights& weights;
  const char* x;
  char* out;
  double cval;
  Reading reading = Reading::kValues;
  Writing writing = Writing::kStore;

  // For an integer result: a bound on the magnitudes of the input, and whether all sums are whole.
  double largest = 0;
  bool whole = false;
  // The relative error of a sum. Truncation allows for it, so that a flat image stays flat.
  double rounding = 0;

  // Moves `x` and `out` to the index-th element of some axes, of which the last is the fastest.
  HC_INLINE void advance(const FilterAxis* axes, int rank, Index index) {
    for (const FilterAxis* axis = axes + rank; index && axis-- > axes; index /= axis->length) {
      x += index % axis->length * axis->x * size_of(p.x);
      out += index % axis->length * axis->out * size_of(p.out);
    }
  }
};

template <class T>
constexpr DType kTypeOf = sizeof(T) == 8 ? DType::kFloat64 : DType::kFloat32;

}  // namespace heurcache::HC_ISA::filter
