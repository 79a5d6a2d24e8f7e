#include "simd/block.h"

namespace heurcache::HC_ISA {
namespace {

// Calls body(i) for every kStep-th i below `count`, which is at least kStep. A last step that would
// run past the end starts earlier instead, and repeats a few elements.
template <int kStep, class Body>
HC_INLINE void for_steps(Index count, const Body& body) {
  for (Index i = 0; i < count; i += kStep) body(min(i, count - kStep));
}

template <class T, class Sum = SumOf<T>>
void read(const View& view, Index rows, Index columns, Sum* target, Index pitch) {
  constexpr int kStep = kLanesOf<Sum>;
  const T* source = static_cast<const T*>(view.data);
  const Index row = view.row, column = view.column;
  if (column == 1 && columns >= kStep) {
    for (Index i = 0; i < rows; ++i, source += row, target += pitch) {
      for_steps<kStep>(columns, [&](Index j) HC_LAMBDA { store(target + j, widen(source + j)); });
    }
  } else if (row == 1 && rows >= kStep && columns >= kStep) {
    for_steps<kStep>(columns, [&](Index j) HC_LAMBDA {
      for_steps<kStep>(rows, [&](Index i) HC_LAMBDA {
        Vector<Sum> square[kStep];
        HC_UNROLL
        for (int n = 0; n < kStep; ++n) square[n] = widen(source + (j + n) * column + i);
        transpose(square);
        HC_UNROLL
        for (int n = 0; n < kStep; ++n) store(target + (i + n) * pitch + j, square[n]);
      });
    });
  } else {
    for (Index i = 0; i < rows; ++i, source += row, target += pitch) {
      if constexpr (std::is_arithmetic_v<T>) {
        for (Index j = 0; j < columns; ++j) target[j] = source[j * column];
      } else {
        for (Index j = 0; j < columns; j += kStep) {
          const Index count = min<Index>(kStep, columns - j);
          T gathered[kStep] = {};
          for (Index n = 0; n < count; ++n) gathered[n] = source[(j + n) * column];
          store_first(target + j, widen(gathered), int(count));
        }
      }
    }
  }
}

template <class T, class Sum = SumOf<T>>
void write(const Sum* source, Index pitch, Index rows, Index columns, const View& view) {
  constexpr int kStep = kLanesOf<Sum>;
  T* target = static_cast<T*>(view.data);
  const Index row = view.row, column = view.column;
  if (column == 1 && columns >= kStep) {
    for (Index i = 0; i < rows; ++i, source += pitch, target += row) {
      for_steps<kStep>(columns, [&](Index j) HC_LAMBDA { narrow(target + j, load(source + j)); });
    }
  } else if (row == 1 && rows >= kStep && columns >= kStep) {
    for_steps<kStep>(columns, [&](Index j) HC_LAMBDA {
      for_steps<kStep>(rows, [&](Index i) HC_LAMBDA {
        Vector<Sum> square[kStep];
        HC_UNROLL
        for (int n = 0; n < kStep; ++n) square[n] = load(source + (i + n) * pitch + j);
        transpose(square);
        HC_UNROLL
        for (int n = 0; n < kStep; ++n) narrow(target + (j + n) * column + i, square[n]);
      });
    });
  } else {
    for (Index i = 0; i < rows; ++i, source += pitch, target += row) {
      if constexpr (std::is_arithmetic_v<T>) {
        for (Index j = 0; j < columns; ++j) target[j * column] = T(source[j]);
      } else {
        for (Index j = 0; j < columns; j += kStep) {
          const Index count = min<Index>(kStep, columns - j);
          T narrowed[kStep];
          narrow(narrowed, load_first(source + j, int(count)));
          for (Index n = 0; n < count; ++n) target[(j + n) * column] = narrowed[n];
        }
      }
    }
  }
}

// Calls body with a value of the stored type.
template <class Sum, class Body>
HC_INLINE void with_type(DType dtype, const Body& body) {
  if constexpr (std::is_same_v<Sum, float>) {
    if (dtype == DType::kFloat16) return body(Half{});
    if (dtype == DType::kBFloat16) return body(BFloat{});
  } else if constexpr (std::is_integral_v<Sum>) {
    if (dtype == DType::kInt8) return body(std::int8_t{});
    if (dtype == DType::kUInt8) return body(std::uint8_t{});
  }
  body(Sum{});
}

}  // namespace

template <class Sum>
void read_block(const View& source, Index rows, Index columns, Sum* target, Index pitch) {
  with_type<Sum>(source.dtype, [&](auto stored) HC_LAMBDA {
    read<decltype(stored)>(source, rows, columns, target, pitch);
  });
}

template <class Sum>
void write_block(const Sum* source, Index pitch, Index rows, Index columns, const View& target) {
  with_type<Sum>(target.dtype, [&](auto stored) HC_LAMBDA {
    write<decltype(stored)>(source, pitch, rows, columns, target);
  });
}

template void read_block(const View&, Index, Index, float*, Index);
template void read_block(const View&, Index, Index, double*, Index);
template void read_block(const View&, Index, Index, std::int32_t*, Index);
template void write_block(const float*, Index, Index, Index, const View&);
template void write_block(const double*, Index, Index, Index, const View&);
template void write_block(const std::int32_t*, Index, Index, Index, const View&);

}  // namespace heurcache::HC_ISA
