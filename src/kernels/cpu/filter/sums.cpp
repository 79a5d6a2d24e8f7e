#include "filter/sums.h"

#include "runtime/thread_pool.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace heurcache::HC_ISA::filter {
namespace {

using Shorts = Vector<Short>;
using Bytes = Vector<std::uint8_t>;

HC_INLINE Shorts upper_product(Shorts a, Shorts b) {
#if defined(__AVX512BW__) && HC_VECTOR_BYTES == 64
  return Shorts(_mm512_mulhi_epu16(__m512i(a), __m512i(b)));
#elif defined(__AVX2__) && HC_VECTOR_BYTES == 32
  return Shorts(_mm256_mulhi_epu16(__m256i(a), __m256i(b)));
#elif defined(__SSE2__) && HC_VECTOR_BYTES == 16
  return Shorts(_mm_mulhi_epu16(__m128i(a), __m128i(b)));
#else
  const UInts low = (UInts(a) & 0xffff) * (UInts(b) & 0xffff);
  const UInts high = (UInts(a) >> 16) * (UInts(b) >> 16);
  return Shorts(low >> 16 | (high & 0xffff0000));
#endif
}

// The last block moves back to overlap the one before, so `end` must be at least a block.
template <class A, int kWide, class T>
HC_INLINE void sum_blocks(const Pass<T> pass, const T* const* rows, Index begin, Index end,
                          T* target, const Ahead ahead) {
  constexpr Index kStep = kLanesOf<T>, kBlock = kWide * kStep;
  for (Index next = begin; next < end; next += kBlock) {
    if (pass.count > 1024 && interrupted()) return;
    const Index x = min(next, end - kBlock);
    HC_UNROLL
    for (int side = 0; side < 2; ++side) {
      const char* place = ahead.rows[side] + x * ahead.element_bytes[side];
      for (Index i = 0; i < kBlock * ahead.element_bytes[side]; i += 64) {
        __builtin_prefetch(place + i);
      }
    }
    Vector<T> sums[kWide];
    HC_UNROLL
    for (int v = 0; v < kWide; ++v) sums[v] = A::kFraction ? splat(pass.bias) : Vector<T>{};
    const Term<T>* term = pass.terms;
    for (; !std::is_integral_v<T> && term < pass.terms + pass.twofold; ++term) {
      const T* values = rows[term->row] + term->offset + x;
      Vector<T> value = load(values);
      HC_UNROLL
      for (int v = 0; v < kWide; ++v) {
        sums[v] += value * term->weight;
        Floats next = Floats(load(values + (v + 1) * kStep));
        keep_in_register(next);
        sums[v] += (value = Vector<T>(next)) * term->next_weight;
      }
    }
    for (; term < pass.terms + pass.count; ++term) {
      const T* values = rows[term->row] + term->offset + x;
      const Vector<T> weight = splat(term->weight);
      if constexpr (A::kFraction) {
        const T* others = rows[term->other_row] + term->other_offset + x;
        HC_UNROLL
        for (int v = 0; v < kWide; ++v) {
          sums[v] += upper_product(load(values + v * kStep) + load(others + v * kStep), weight);
        }
      } else {
        HC_UNROLL
        for (int v = 0; v < kWide; ++v) sums[v] += load(values + v * kStep) * weight;
      }
    }
    HC_UNROLL
    for (int v = 0; v < kWide; ++v) store(target + x + v * kStep, sums[v]);
  }
}

// Clamps two vectors of signed numbers to bytes.
HC_INLINE Bytes saturated(Vector<std::int16_t> a, Vector<std::int16_t> b) {
#if defined(__AVX512BW__) && HC_VECTOR_BYTES == 64
  const __m512i mixed = _mm512_packus_epi16(__m512i(a), __m512i(b));
  return Bytes(_mm512_maskz_permutexvar_epi64(255, __m512i{0, 2, 4, 6, 1, 3, 5, 7}, mixed));
#elif defined(__AVX2__) && HC_VECTOR_BYTES == 32
  return Bytes(_mm256_permute4x64_epi64(_mm256_packus_epi16(__m256i(a), __m256i(b)), 0b11011000));
#elif defined(__SSE2__) && HC_VECTOR_BYTES == 16
  return Bytes(_mm_packus_epi16(__m128i(a), __m128i(b)));
#else
  const auto least = splat<std::int16_t>(0), most = splat<std::int16_t>(255);
  using Half = Vector<std::uint8_t, kLanesOf<Short> >;
  const Half halves[] = {__builtin_convertvector(min(max(a, least), most), Half),
                         __builtin_convertvector(min(max(b, least), most), Half)};
  return load(reinterpret_cast<const std::uint8_t*>(halves));
#endif
}

// The same sums for so few terms that their places and weights stay in registers. A target of bytes
// gets them without their fractional bits.
template <class A, int kCount, class Stored, class T = typename A::T>
void sum_few(const Pass<T>& pass, const T* const* rows, Index begin, Index end, Stored* target,
             const Ahead& ahead) {
  static_assert(kFewestVectors == 2);
  constexpr Index kStep = kLanesOf<T>, kBlock = 2 * kStep;
  const T *values[kCount], *others[kCount];
  Vector<T> weights[kCount];
  HC_UNROLL
  for (int i = 0; i < kCount; ++i) {
    const Term<T>& term = pass.terms[i];
    values[i] = rows[term.row] + term.offset, weights[i] = splat(term.weight);
    others[i] = A::kFraction ? rows[term.other_row] + term.other_offset : nullptr;
  }
  const Vector<T> bias = A::kFraction ? splat(pass.bias) : Vector<T>{};
  const auto sum_vector = [&](Index x) HC_LAMBDA {
    Vector<T> sum = bias;
    HC_UNROLL
    for (int i = 0; i < kCount; ++i) {
      if constexpr (A::kFraction) {
        sum += upper_product(load(values[i] + x) + load(others[i] + x), weights[i]);
      } else {
        sum += load(values[i] + x) * weights[i];
      }
    }
    return sum;
  };
  const auto sum_block = [&](Index x) HC_LAMBDA {
    const Vector<T> first = sum_vector(x), second = sum_vector(x + kStep);
    if constexpr (std::is_same_v<Stored, T>) {
      store(target + x, first), store(target + x + kStep, second);
    } else {
      using Signed = Vector<std::int16_t>;
      constexpr int kShift = A::kFraction ? kFractionBits : 0;
      store(target + x, saturated(Signed(first) >> kShift, Signed(second) >> kShift));
    }
  };
  const Index last = end - kBlock;
  const Index in_bytes = ahead.element_bytes[0], out_bytes = ahead.element_bytes[1];
  if (in_bytes) {
    const char *in = ahead.rows[0], *out = out_bytes ? ahead.rows[1] : in;
    const bool twice = kBlock * max(in_bytes, out_bytes) > 64;
    for (; begin < last; begin += kBlock) {
      __builtin_prefetch(in), __builtin_prefetch(out);
      if (twice) __builtin_prefetch(in + 64), __builtin_prefetch(out + 64);
      in += kBlock * in_bytes, out += kBlock * out_bytes;
      sum_block(begin);
    }
  }
  for (; begin < last; begin += kBlock) sum_block(begin);
  sum_block(last);
}

template <class A, class Stored>
constexpr decltype(&sum_few<A, 1, Stored>) kByCount[kFewTerms] = {
    sum_few<A, 1>, sum_few<A, 2>, sum_few<A, 3>, sum_few<A, 4>, sum_few<A, 5>, sum_few<A, 6>};

}  // namespace

template <class A, class T>
void sum_terms(const Pass<T>& pass, const T* const* rows, Index begin, Index end, T* target,
               const Ahead& ahead) {
  constexpr Index kBlock = kBlockVectors * kLanesOf<T>, kFewest = kFewestVectors * kLanesOf<T>;
  if (pass.is_short()) return kByCount<A, T>[pass.count - 1](pass, rows, begin, end, target, ahead);
  const Index rest = (end - begin) % kBlock;
  const Index split = rest > kFewest && end >= kBlock ? end : end - rest;
  sum_blocks<A, kBlockVectors>(pass, rows, begin, split, target, ahead);
  sum_blocks<A, kFewestVectors>(pass, rows, split, end, target, ahead);
}

template <class A>
void sum_to_bytes(Pass<Short> pass, const Short* const* rows, Index count, Short offset,
                  std::uint8_t* target, const Ahead& ahead) {
  pass.bias += offset;
  kByCount<A, std::uint8_t>[pass.count - 1](pass, rows, 0, count, target, ahead);
}

template void sum_to_bytes<Whole>(Pass<Short>, const Short* const*, Index, Short, std::uint8_t*,
                                  const Ahead&);
template void sum_to_bytes<Fraction>(Pass<Short>, const Short* const*, Index, Short, std::uint8_t*,
                                     const Ahead&);

template <class A, class T>
void slide(T* total, const T* entering, const T* leaving, T weight, Index count, T* target) {
  for (Index i = 0; i < count; i += kLanesOf<T>) {
    const Vector<T> sum = load(total + i) + load(entering + i);
    store(total + i, sum - load(leaving + i));
    if constexpr (A::kFraction) {
      store(target + i, upper_product(sum, splat(weight)));
    } else {
      store(target + i, sum * weight);
    }
  }
}

template <class T>
void accumulate(T* total, const T* row, T weight, Index count, const T* first, T* target) {
  for (Index i = 0; i < count; i += kLanesOf<T>) {
    const Vector<T> sum = load(total + i) + load(row + i) * weight;
    store(total + i, sum);
    if (first) store(target + i, load(first + i) + sum);
  }
}

template <class T>
void prepend(T* row, T weight, const T* next, Index count) {
  for (Index i = 0; i < count; i += kLanesOf<T>)
    store(row + i, load(row + i) * weight + load(next + i));
}

#define HC_SUMS(A)                                                                       \
  template void sum_terms<A>(const Pass<A::T>&, const A::T* const*, Index, Index, A::T*, \
                             const Ahead&);                                              \
  template void slide<A>(A::T*, const A::T*, const A::T*, A::T, Index, A::T*);
HC_SUMS(Single)
HC_SUMS(Double)
HC_SUMS(Whole)
HC_SUMS(Fraction)

#define HC_STEPS(T)                                               \
  template void accumulate(T*, const T*, T, Index, const T*, T*); \
  template void prepend(T*, T, const T*, Index);
HC_STEPS(float)
HC_STEPS(double)
HC_STEPS(Short)

}  // namespace heurcache::HC_ISA::filter
