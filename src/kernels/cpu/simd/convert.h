// Loads that widen stored elements to the type that sums them, and stores that narrow sums again.
#pragma once

#include "simd/simd.h"

namespace heurcache::HC_ISA {

struct Half {
  std::uint16_t bits;
};

struct BFloat {
  std::uint16_t bits;
};

using UInts = Vector<std::uint32_t>;  // Their arithmetic wraps.

template <class T>
constexpr int kLanesOf = kVectorBytes / sizeof(T);

template <class T>
using SumOf = std::conditional_t<std::is_integral_v<T>, std::int32_t,
                                 std::conditional_t<std::is_same_v<T, double>, double, float>>;

// Integers are summed without a sign, so that they may wrap.
template <class T>
using Arithmetic = std::conditional_t<std::is_integral_v<T>, std::uint32_t, SumOf<T>>;

// Loads kLanes 8-bit or 16-bit integers as int32.
template <class T>
HC_INLINE Ints extend(const T* source) {
  Vector<T, kLanes> narrow;
  __builtin_memcpy(&narrow, source, sizeof narrow);
  // GCC converts the two halves of a vector separately.
#if defined(__AVX512F__) && HC_VECTOR_BYTES == 64
  if constexpr (sizeof(T) == 2) {
    return Ints(std::is_signed_v<T> ? _mm512_maskz_cvtepi16_epi32(0xffff, __m256i(narrow))
                                    : _mm512_maskz_cvtepu16_epi32(0xffff, __m256i(narrow)));
  } else {
    return Ints(std::is_signed_v<T> ? _mm512_maskz_cvtepi8_epi32(0xffff, __m128i(narrow))
                                    : _mm512_maskz_cvtepu8_epi32(0xffff, __m128i(narrow)));
  }
#elif defined(__AVX2__) && HC_VECTOR_BYTES == 32
  if constexpr (sizeof(T) == 2) {
    const __m128i words = __m128i(narrow);
    return Ints(std::is_signed_v<T> ? _mm256_cvtepi16_epi32(words) : _mm256_cvtepu16_epi32(words));
  } else {
    const __m128i bytes = _mm_loadu_si64(source);
    return Ints(std::is_signed_v<T> ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
  }
#else
  // In two steps, since GCC takes a fourfold conversion apart into scalars.
  using Middle = std::conditional_t<std::is_signed_v<T>, std::int16_t, std::uint16_t>;
  return __builtin_convertvector(__builtin_convertvector(narrow, Vector<Middle, kLanes>), Ints);
#endif
}

// Stores the low bits of each lane.
template <class T>
HC_INLINE void truncate(T* target, Ints value) {
#if defined(__AVX512F__) && HC_VECTOR_BYTES == 64
  if constexpr (sizeof(T) == 2) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(target),
                        _mm512_maskz_cvtepi32_epi16(0xffff, __m512i(value)));
  } else {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(target),
                     _mm512_maskz_cvtepi32_epi8(0xffff, __m512i(value)));
  }
#elif defined(__AVX2__) && HC_VECTOR_BYTES == 32
  if constexpr (sizeof(T) == 2) {
    const __m256i low = _mm256_shuffle_epi8(__m256i(value), _mm256_set1_epi64x(0x0d0c090805040100));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(target),
                     _mm256_castsi256_si128(_mm256_permute4x64_epi64(low, 0b1000)));
  } else {
    const __m256i low = _mm256_shuffle_epi8(__m256i(value), _mm256_set1_epi32(0x0c080400));
    _mm_storeu_si64(
        target, _mm_unpacklo_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
  }
#else
  const auto words = __builtin_convertvector(value, Vector<std::int16_t, kLanes>);
  const auto narrow = __builtin_convertvector(words, Vector<T, kLanes>);
  __builtin_memcpy(target, &narrow, sizeof narrow);
#endif
}

template <class T>
HC_INLINE Vector<SumOf<T>> widen(const T* source) {
  if constexpr (sizeof(T) < 4) {
    return extend(source);
  } else {
    return load(source);
  }
}

template <class T>
HC_INLINE void narrow(T* target, Vector<SumOf<T>> value) {
  if constexpr (sizeof(T) < 4) {
    truncate(target, value);
  } else {
    store(target, value);
  }
}

HC_INLINE Floats widen(const BFloat* source) { return Floats(UInts(extend(&source->bits)) << 16); }

HC_INLINE void narrow(BFloat* target, Floats value) {
  const UInts bits = UInts(value);
  const UInts nearest = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  // Rounding could carry a NaN's payload into its sign, or leave none.
  truncate(&target->bits, Ints(value == value ? nearest : bits >> 16 | 0x40));
}

// The difference between the exponent biases of float32 and float16, in a float32's position.
constexpr std::int32_t kHalfRebias = (127 - 15) << 23;

HC_INLINE Floats widen(const Half* source) {
#if defined(__AVX512F__) && HC_VECTOR_BYTES == 64
  return _mm512_maskz_cvtph_ps(0xffff,
                               _mm256_loadu_si256(reinterpret_cast<const __m256i*>(source)));
#elif defined(__F16C__) && HC_VECTOR_BYTES == 32
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(source)));
#elif defined(__aarch64__) && HC_VECTOR_BYTES == 16
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(&source->bits)));
#else
  const Ints bits = extend(&source->bits), magnitude = bits & 0x7fff;
  Ints wide = magnitude < 0x7c00 ? (magnitude << 13) + kHalfRebias : magnitude << 13 | 0x7f800000;
  wide = magnitude < 0x400 ? Ints(__builtin_convertvector(magnitude, Floats) * 0x1p-24f) : wide;
  return Floats(UInts(wide) | UInts(bits ^ magnitude) << 16);
#endif
}

HC_INLINE void narrow(Half* target, Floats value) {
#if defined(__AVX512F__) && HC_VECTOR_BYTES == 64
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(target),
                      _mm512_maskz_cvtps_ph(0xffff, value, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__F16C__) && HC_VECTOR_BYTES == 32
  _mm_storeu_si128(reinterpret_cast<__m128i*>(target),
                   _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__) && HC_VECTOR_BYTES == 16
  vst1_u16(&target->bits, vreinterpret_u16_f16(vcvt_f16_f32(value)));
#else
  const Ints magnitude = Ints(value) & 0x7fffffff;
  Ints bits = (magnitude - kHalfRebias + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // The last place of 0.5 is worth the smallest float16, so adding it rounds a subnormal.
  bits = magnitude < 0x38800000 ? Ints(Floats(magnitude) + 0.5f) - 0x3f000000 : bits;
  bits = bits > 0x7c00 ? splat(0x7c00) : bits;
  bits = magnitude > 0x7f800000 ? splat(0x7e00) : bits;
  truncate(&target->bits, bits | (Ints(value) >> 16 & 0x8000));
#endif
}

HC_INLINE void transpose(Ints (&rows)[kLanes]) {
  Floats same_bits[kLanes];
  HC_UNROLL
  for (int i = 0; i < kLanes; ++i) same_bits[i] = Floats(rows[i]);
  transpose(same_bits);
  HC_UNROLL
  for (int i = 0; i < kLanes; ++i) rows[i] = Ints(same_bits[i]);
}

// As for floats, with blocks of 2x2.
HC_INLINE void transpose(Vector<double> (&rows)[kLanes / 2]) {
  constexpr int kCount = kLanes / 2;
  Floats mixed[kCount];
  HC_UNROLL
  for (int i = 0; i < kCount; i += 2) {
    mixed[i] = shuffle<Interleave<2, 4, false>>(Floats(rows[i]), Floats(rows[i + 1]));
    mixed[i + 1] = shuffle<Interleave<2, 4, true>>(Floats(rows[i]), Floats(rows[i + 1]));
  }
  HC_UNROLL
  for (int i = 0; i < kCount; ++i) rows[i] = Vector<double>(mixed[i]);
  HC_UNROLL
  for (int round = 2; round < kCount; round *= 2) {
    HC_UNROLL
    for (int i = 0; i < kCount / 2; ++i) {
      const Floats a = Floats(rows[i]), b = Floats(rows[i + kCount / 2]);
      mixed[i / 2 * 4 + i % 2] = shuffle<Interleave<4, kLanes, false>>(a, b);
      mixed[i / 2 * 4 + i % 2 + 2] = shuffle<Interleave<4, kLanes, true>>(a, b);
    }
    HC_UNROLL
    for (int i = 0; i < kCount; ++i) rows[i] = Vector<double>(mixed[i]);
  }
}

}  // namespace heurcache::HC_ISA
