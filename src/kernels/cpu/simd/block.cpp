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

// Writes the low bytes of 16 rows of one vector as kLanes runs. Four rows share a word first, which
// leaves a quarter of the shuffles.
HC_INLINE void write_byte_runs(const std::int32_t* source, Index pitch, void* target, Index step) {
  Floats words[4], mixed[4];
  HC_UNROLL
  for (int n = 0; n < 4; ++n, source += 4 * pitch) {
    const auto row = [&](int i) HC_LAMBDA { return UInts(load(source + i * pitch)); };
    const UInts even = (row(0) & 0xffff) | row(2) << 16, odd = (row(1) & 0xffff) | row(3) << 16;
    words[n] = Floats((even & 0x00ff00ff) | (odd << 8 & 0xff00ff00));
  }
  HC_UNROLL
  for (int n = 0; n < 4; n += 2) {
    mixed[n] = shuffle<Interleave<1, 4, false>>(words[n], words[n + 1]);
    mixed[n + 1] = shuffle<Interleave<1, 4, true>>(words[n], words[n + 1]);
  }
  HC_UNROLL
  for (int n = 0; n < 2; ++n) {
    words[2 * n] = shuffle<Interleave<2, 4, false>>(mixed[n], mixed[n + 2]);
    words[2 * n + 1] = shuffle<Interleave<2, 4, true>>(mixed[n], mixed[n + 2]);
  }
  HC_UNROLL
  for (int j = 0; j < kLanes; ++j) {
    const char* run = reinterpret_cast<const char*>(&words[j % 4]) + j / 4 * 16;
    __builtin_memcpy(static_cast<char*>(target) + j * step, run, 16);
  }
}

template <class T, class Sum = SumOf<T>>
void write(const Sum* source, Index pitch, Index rows, Index columns, const View& view) {
  constexpr int kStep = kLanesOf<Sum>;
  T* target = static_cast<T*>(view.data);
  const Index row = view.row, column = view.column;
  if constexpr (sizeof(T) == 1) {
    if (row == 1 && column != 1 && rows >= 16 && columns >= kStep) {
      return for_steps<kStep>(columns, [&](Index j) HC_LAMBDA {
        for_steps<16>(rows, [&](Index i) HC_LAMBDA {
          write_byte_runs(source + i * pitch + j, pitch, target + j * column + i, column);
        });
      });
    }
  }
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
