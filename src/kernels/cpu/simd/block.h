// Copies blocks between operands of any supported type and strides, and row-major buffers of sums.
// A kernel that reads and writes through these needs only one version for each type of sum.
#pragma once

#include "simd/convert.h"
#include "simd/machine.h"

namespace heurcache::HC_ISA {

// The type in which elements of this type are summed.
HC_INLINE constexpr DType sum_type(DType dtype) {
  switch (dtype) {
    case DType::kFloat16:
    case DType::kBFloat16:
      return DType::kFloat32;
    case DType::kInt8:
    case DType::kUInt8:
      return DType::kInt32;
    default:
      return dtype;
  }
}

// A matrix inside an operand. Strides count elements.
struct View {
  void* data;
  DType dtype;
  Index row, column;

  HC_INLINE View moved(Index elements) const {
    return {static_cast<char*>(data) + elements * size_of(dtype), dtype, row, column};
  }
  HC_INLINE View at(Index i, Index j) const { return moved(i * row + j * column); }
  HC_INLINE View on(void* operand) const { return {operand, dtype, row, column}; }
  HC_INLINE View transposed() const { return {data, dtype, column, row}; }
};

// Sum is float, double or int32, and must be the view's sum_type. Neither function touches anything
// outside the block. Both are vectorised if either of the view's strides is 1.
template <class Sum>
void read_block(const View& source, Index rows, Index columns, Sum* target, Index pitch);
template <class Sum>
void write_block(const Sum* source, Index pitch, Index rows, Index columns, const View& target);

// Cycles to move one element between a view and a buffer of sums.
HC_INLINE double move_cycles(const View& view) {
  const double lanes = double(kVectorBytes / size_of(sum_type(view.dtype)));
  return view.column == 1 ? 1.5 / lanes : view.row == 1 ? 3.0 / lanes : 1.5;
}

}  // namespace heurcache::HC_ISA
