// Moves rows between operands of any type and buffers of sums. Borders are made on the way in, and
// integers are rounded on the way out.
#pragma once

#include "filter/job.h"

namespace heurcache::HC_ISA::filter {

// Sums of 8-bit pixels, modulo 2^16.
using Short = std::uint16_t;

// How Shorts stand for numbers.
struct FixedPoint {
  int input_shift;   // The fractional bits of the input.
  int output_shift;  // Those of a sum, which is signed.
  Short offset;      // Added before they are dropped.
};

// Reads `count` elements that lie `stride` apart, as float or double.
template <class T>
void convert(DType dtype, const char* source, Index stride, Index count, T* target);

// The rows of one element of the batch. T is float, double or Short.
template <class T>
struct Rows {
  const Job& job;
  const Geometry& g;
  FixedPoint fixed{};

  // The row of `x` at these padded coordinates, or null if it is all `cval`.
  const char* source(Index z, Index y) const;

  // Reads `count` pixels of such a row, from the padded column `x` on. It may overwrite `target` up
  // to a whole vector.
  void read(const char* row, Index x, Index count, T* target) const;

  HC_INLINE char* result(Index z, Index y, Index x) const {
    return job.out +
           (z * g.axes[0].out + y * g.axes[1].out + x * g.axes[2].out) * size_of(job.p.out);
  }

  // Whether sums can be stored at `result` as they are.
  HC_INLINE bool writes_in_place() const {
    const DType own = std::is_same_v<T, Short> ? DType::kInt16 : kTypeOf<T>;
    return job.p.out == own && job.writing == Writing::kStore && g.dense_out();
  }

  // Whether results are adjacent bytes, to which sums are clamped.
  HC_INLINE bool clamps_to_bytes() const {
    return std::is_same_v<T, Short> && job.p.out == DType::kUInt8 && g.dense_out() &&
           !(job.p.truncates && job.whole);
  }

  // Writes `count` pixels. `sums` may be read and overwritten up to a whole vector.
  void write(T* sums, Index count, char* target) const;
};

// A bound on the magnitudes of an integer `x`: its type's, or above 16 bits its own.
double largest_input(const Job& job, const Geometry& g);

}  // namespace heurcache::HC_ISA::filter
