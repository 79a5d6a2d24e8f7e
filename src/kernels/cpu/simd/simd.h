// Vectors of the widest size that one instruction set has.
//
// A kernel's source is compiled once per set, with HC_ISA naming the namespace and HC_VECTOR_BYTES
// the width. Guard an intrinsic by the compiler's own macro (__AVX2__, __AVX512F__, __aarch64__)
// and by the width, and give it a portable fallback: the 512-bit logic is also built without
// AVX-512. Use no standard container or algorithm and no static constructor in a kernel, since
// their code would be shared between the sets.
#pragma once

#include <utility>

#include "abi.h"

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define HC_NOINLINE __attribute__((noinline))
#define HC_LAMBDA __attribute__((always_inline))
#define HC_UNROLL _Pragma("GCC unroll 64")

namespace heurcache::HC_ISA {

constexpr int kVectorBytes = HC_VECTOR_BYTES;
constexpr int kLanes = kVectorBytes / 4;

#if defined(__aarch64__) || HC_VECTOR_BYTES == 64
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

template <class T, int N>
struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
  typedef T unaligned __attribute__((vector_size(N * sizeof(T)), aligned(sizeof(T)), may_alias));
};

// Arithmetic, comparisons, `?:` and [] work lane by lane, and a * b + c becomes one instruction.
template <class T, int N = kVectorBytes / sizeof(T)>
using Vector = typename VectorOf<T, N>::type;

using Floats = Vector<float>;
using Ints = Vector<std::int32_t>;

template <class T>
HC_INLINE constexpr T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
HC_INLINE constexpr T max(T a, T b) {
  return a < b ? b : a;
}

HC_INLINE constexpr Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
HC_INLINE constexpr Index round_up(Index a, Index b) { return ceil_div(a, b) * b; }

template <class T>
HC_INLINE Vector<T> load(const T* source) {
  return *reinterpret_cast<const typename VectorOf<T, kVectorBytes / sizeof(T)>::unaligned*>(
      source);
}

template <class T>
HC_INLINE void store(T* target, Vector<T> value) {
  *reinterpret_cast<typename VectorOf<T, kVectorBytes / sizeof(T)>::unaligned*>(target) = value;
}

// Subtracting zero keeps every value, -0 included, so the compiler leaves only the broadcast.
template <class T>
HC_INLINE Vector<T> splat(T value) {
  return value - Vector<T>{};
}

// a * b + c. Compilers leave some chains of these unfused, which would make a sum's last bits
// depend on which form of a loop computed it.
HC_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
#if defined(__AVX512F__) && HC_VECTOR_BYTES == 64
  return _mm512_fmadd_ps(a, b, c);
#elif defined(__AVX2__) && HC_VECTOR_BYTES == 32
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__) && HC_VECTOR_BYTES == 16
  return Floats(vfmaq_f32(float32x4_t(c), float32x4_t(a), float32x4_t(b)));
#else
  return a * b + c;
#endif
}

// Stops the compiler from loading a value again for each instruction that uses it.
HC_INLINE void keep_in_register([[maybe_unused]] Floats& value) {
#if (defined(__AVX2__) && HC_VECTOR_BYTES == 32) || defined(__AVX512F__)
  asm("" : "+v"(value));
#endif
}

HC_INLINE Ints lane_numbers() {
  Ints numbers{};
  HC_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

// Reads the first `count` lanes, up to kLanes, and no memory past them. The others are zero.
HC_INLINE Floats load_first(const float* source, int count) {
#if defined(__AVX512F__) && HC_VECTOR_BYTES == 64
  return _mm512_maskz_loadu_ps(__mmask16((1u << count) - 1), source);
#elif defined(__AVX2__) && HC_VECTOR_BYTES == 32
  return _mm256_maskload_ps(source, __m256i(lane_numbers() < count));
#else
  if (count == kLanes) return load(source);
  Floats value{};
  for (int lane = 0; lane < count; ++lane) value[lane] = source[lane];
  return value;
#endif
}

HC_INLINE void store_first(float* target, Floats value, int count) {
#if defined(__AVX512F__) && HC_VECTOR_BYTES == 64
  _mm512_mask_storeu_ps(target, __mmask16((1u << count) - 1), value);
#else
  // AVX2's masked store is microcoded on AMD processors, and slower than these pieces.
  if (count == kLanes) return store(target, value);
  float lanes[kLanes];
  store(lanes, value);
  int done = 0;
  HC_UNROLL
  for (int piece = kLanes / 2; piece > 0; piece /= 2) {
    if (count & piece) {
      __builtin_memcpy(target + done, lanes + done, piece * sizeof(float));
      done += piece;
    }
  }
#endif
}

template <class V>
HC_INLINE auto sum_lanes(V value) {
  constexpr int kCount = sizeof(V) / sizeof(value[0]);
  if constexpr (kCount == 2) {
    return value[0] + value[1];
  } else {
    Vector<std::decay_t<decltype(value[0])>, kCount / 2> halves[2];
    __builtin_memcpy(halves, &value, sizeof(V));
    return sum_lanes(halves[0] + halves[1]);
  }
}

// Lane i of the result is lane Pick::lane(i) of `a` followed by `b`.
template <class Pick, int... kLane>
HC_INLINE Floats shuffle(Floats a, Floats b, std::integer_sequence<int, kLane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Pick::lane(kLane)...);
#else
  return __builtin_shuffle(a, b, Ints{Pick::lane(kLane)...});
#endif
}

template <class Pick>
HC_INLINE Floats shuffle(Floats a, Floats b) {
  return shuffle<Pick>(a, b, std::make_integer_sequence<int, kLanes>{});
}

// Within each span of kSpan lanes, alternates runs of kRun lanes from the lower or upper halves of
// two vectors.
template <int kRun, int kSpan, bool kUpper>
struct Interleave {
  static constexpr int lane(int i) {
    const int run = i % kSpan / kRun;
    return i / kSpan * kSpan + kUpper * kSpan / 2 + run / 2 * kRun + i % kRun + run % 2 * kLanes;
  }
};

// Transposes a square of kLanes vectors: first each 4x4 block, which needs no shuffle across
// 128-bit boundaries, and then the blocks.
HC_INLINE void transpose(Floats (&rows)[kLanes]) {
  HC_UNROLL
  for (int i = 0; i < kLanes; i += 4) {
    const Floats a = shuffle<Interleave<1, 4, false>>(rows[i], rows[i + 1]);
    const Floats b = shuffle<Interleave<1, 4, true>>(rows[i], rows[i + 1]);
    const Floats c = shuffle<Interleave<1, 4, false>>(rows[i + 2], rows[i + 3]);
    const Floats d = shuffle<Interleave<1, 4, true>>(rows[i + 2], rows[i + 3]);
    rows[i] = shuffle<Interleave<2, 4, false>>(a, c);
    rows[i + 1] = shuffle<Interleave<2, 4, true>>(a, c);
    rows[i + 2] = shuffle<Interleave<2, 4, false>>(b, d);
    rows[i + 3] = shuffle<Interleave<2, 4, true>>(b, d);
  }
  constexpr int kBlocks = kLanes / 4;
  HC_UNROLL
  for (int round = 1; round < kBlocks; round *= 2) {
    Floats mixed[kLanes];
    HC_UNROLL
    for (int i = 0; i < kLanes / 2; ++i) {
      const Floats a = rows[i], b = rows[i + kLanes / 2];
      mixed[i / 4 * 8 + i % 4] = shuffle<Interleave<4, kLanes, false>>(a, b);
      mixed[i / 4 * 8 + i % 4 + 4] = shuffle<Interleave<4, kLanes, true>>(a, b);
    }
    HC_UNROLL
    for (int i = 0; i < kLanes; ++i) rows[i] = mixed[i];
  }
}

}  // namespace heurcache::HC_ISA
