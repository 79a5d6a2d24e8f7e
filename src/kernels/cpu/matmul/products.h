// A matmul problem in its simplest form: a batch of equal products.
#pragma once

#include "matmul/problem.h"
#include "simd/block.h"

namespace heurcache::HC_ISA {

struct Matrices {
  View a, b, out;
};

struct BatchAxis {
  Index size, a, b, out;
};

struct Products {
  Index m, n, k;
  Matrices layout;  // With null data.
  Index count;
  int axes;  // At least one; the last is the fastest.
  BatchAxis batch[kMaxDims];
  bool swapped;

  // The matrices of one product.
  HC_INLINE Matrices at(void* const* operands, Index index) const {
    Index a = 0, b = 0, out = 0;
    for (int axis = axes - 1; axis >= 0; --axis) {
      const BatchAxis& along = batch[axis];
      const Index position = axis ? index % along.size : index;
      if (axis) index /= along.size;
      a += position * along.a, b += position * along.b, out += position * along.out;
    }
    return {layout.a.on(operands[swapped ? kMatmulB : kMatmulA]).moved(a),
            layout.b.on(operands[swapped ? kMatmulA : kMatmulB]).moved(b),
            layout.out.on(operands[kMatmulOut]).moved(out)};
  }

  // The same work, as out' = b' a'.
  HC_INLINE Products transposed() const {
    Products other = *this;
    other.m = n, other.n = m, other.swapped = !swapped;
    other.layout = {layout.b.transposed(), layout.a.transposed(), layout.out.transposed()};
    for (int axis = 0; axis < axes; ++axis) {
      other.batch[axis].a = batch[axis].b;
      other.batch[axis].b = batch[axis].a;
    }
    return other;
  }
};

// Cycles to move one element of a matrix. One that is narrower than a vector cannot be transposed
// in registers, and goes element by element.
HC_INLINE double move_cycles(const View& view, Index rows, Index columns) {
  const Index lanes = kVectorBytes / size_of(sum_type(view.dtype));
  return view.column != 1 && min(rows, columns) < lanes ? 1.5 : move_cycles(view);
}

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

// Returns the function that `make` gives for `number` as a constant, or null unless that is from 1
// to kMost.
template <int kMost, class Make>
auto with_constant(Index number, const Make& make) {
  const auto function = make(std::integral_constant<int, kMost>{});
  if constexpr (kMost > 1) {
    return number == kMost ? function : with_constant<kMost - 1>(number, make);
  } else {
    return number == 1 ? function : nullptr;
  }
}

// Merges the batch axes that can be. With `fold`, an axis along which `b` is shared becomes more
// rows of one product, where the strides allow.
Products simplify(const MatmulProblem& problem, bool fold);

// Returns a refusal if the three types have no common type of sum.
const char* check_types(const MatmulProblem& problem);

// Returns a refusal unless all three are float32, or all float64.
const char* check_wide_floats(const MatmulProblem& problem);

}  // namespace heurcache::HC_ISA
