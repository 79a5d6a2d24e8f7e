// Element types, and reading and writing them in runs.
#pragma once

#include "ptx.cuh"
#include "work.cuh"

struct Half {
  unsigned short bits;

  Half() = default;
  __device__ __forceinline__ explicit Half(float value) : bits(ptx::to_half(value)) {}
  __device__ __forceinline__ explicit Half(double value) : bits(ptx::to_half(value)) {}
  __device__ __forceinline__ explicit Half(int value) : Half(static_cast<float>(value)) {}
  __device__ __forceinline__ operator float() const { return ptx::from_half(bits); }
};

struct BFloat {
  unsigned short bits;

  BFloat() = default;
  __device__ __forceinline__ explicit BFloat(float value) : bits(ptx::to_bfloat(value)) {}
  __device__ __forceinline__ operator float() const {
    return __uint_as_float(static_cast<unsigned>(bits) << 16);
  }
};

// For each type that kernels are built for: its code, the type of its sums, and that of its bias.
template <class T>
struct Element;

template <Type kCode, class SumType, class AddendType>
struct ElementOf {
  static constexpr Type kType = kCode;
  using Sum = SumType;
  using Addend = AddendType;
};

template <>
struct Element<Half> : ElementOf<kF16, float, Half> {};
template <>
struct Element<BFloat> : ElementOf<kBF16, float, BFloat> {};
template <>
struct Element<float> : ElementOf<kF32, float, float> {};
template <>
struct Element<double> : ElementOf<kF64, double, double> {};
template <>
struct Element<signed char> : ElementOf<kI8, int, int> {};
template <>
struct Element<int> : ElementOf<kI32, int, int> {};

template <class T>
using SumOf = typename Element<T>::Sum;

template <class Sum>
constexpr bool kIsInteger = Element<Sum>::kType == kI32;

// Integer sums wrap, which C++ promises only of unsigned arithmetic.
template <class Sum>
__device__ __forceinline__ Sum multiply_add(Sum a, Sum b, Sum c) {
  if constexpr (kIsInteger<Sum>) {
    return static_cast<unsigned>(a) * b + c;
  } else {
    return a * b + c;
  }
}

template <class Sum>
__device__ __forceinline__ Sum add(Sum a, Sum b) {
  return multiply_add<Sum>(a, 1, b);
}

// Elements that move together, in accesses of up to 16 bytes.
template <class T, int kCount>
struct alignas(kCount * sizeof(T) < 16 ? kCount * sizeof(T) : 16) Vector {
  T item[kCount];
};

template <class T>
__device__ __forceinline__ const T& at(const char* address) {
  return *reinterpret_cast<const T*>(address);
}

template <class T>
__device__ __forceinline__ T& at(char* address) {
  return *reinterpret_cast<T*>(address);
}

// Unusual types go through these two. They are not inlined, so that they cost the rest nothing.

template <class Sum>
__device__ __noinline__ Sum read_any(const char* address, Type type) {
  // clang-format off
  switch (type) {
    case kBool: return at<unsigned char>(address) != 0;
    case kI8: return at<signed char>(address);
    case kU8: return at<unsigned char>(address);
    case kI16: return at<short>(address);
    case kU16: return at<unsigned short>(address);
    case kI32: return at<int>(address);
    case kU32: return at<unsigned>(address);
    case kI64: return at<i64>(address);
    case kU64: return at<unsigned long long>(address);
    case kF16: return at<Half>(address);
    case kBF16: return at<BFloat>(address);
    case kF32: return at<float>(address);
    default: return at<double>(address);
  }
  // clang-format on
}

template <class Sum>
__device__ __noinline__ void write_any(char* address, Type type, Sum value) {
  // Casting a number that no integer can hold is undefined, in NumPy too.
  const i64 whole = value >= -0x1p63f && value < 0x1p63f ? static_cast<i64>(value) : 0;
  // clang-format off
  switch (type) {
    case kBool: at<unsigned char>(address) = value != 0; break;
    case kI8: case kU8: at<unsigned char>(address) = whole; break;
    case kI16: case kU16: at<unsigned short>(address) = whole; break;
    case kI32: case kU32: at<unsigned>(address) = whole; break;
    case kI64: case kU64: at<i64>(address) = whole; break;
    case kF16: at<Half>(address) = Half(value); break;
    case kBF16: at<BFloat>(address) = BFloat(static_cast<float>(value)); break;
    case kF32: at<float>(address) = value; break;
    default: at<double>(address) = value;
  }
  // clang-format on
}

// Reads `count` columns of type T, and makes the rest of the run 0.
template <class T, class Sum>
__device__ __forceinline__ void read_run(Sum (&run)[kRun], const char* address, const View& view,
                                         int count) {
  if (view.wide && count == kRun) {
    const auto vector = at<Vector<T, kRun>>(address);
#pragma unroll
    for (int i = 0; i < kRun; ++i) run[i] = vector.item[i];
  } else {
#pragma unroll
    for (int i = 0; i < kRun; ++i) run[i] = i < count ? Sum(at<T>(address + i * view.col)) : 0;
  }
}

// The same for any type, and quickest for `Likely`.
template <class Likely, class Sum>
__device__ __forceinline__ void read_any_run(Sum (&run)[kRun], const char* address,
                                             const View& view, int count) {
  if (view.type == Element<Likely>::kType) return read_run<Likely>(run, address, view, count);
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    run[i] = i < count ? read_any<Sum>(address + i * view.col, view.type) : 0;
  }
}

template <class T, class Sum>
__device__ __forceinline__ void write_run(char* address, const View& view, const Sum (&run)[kRun],
                                          int count) {
  Vector<T, kRun> vector;
#pragma unroll
  for (int i = 0; i < kRun; ++i) vector.item[i] = T(run[i]);
  if (view.wide && count == kRun) {
    at<Vector<T, kRun>>(address) = vector;
  } else {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (i < count) at<T>(address + i * view.col) = vector.item[i];
    }
  }
}

// The same for any type, and quickest for `Likely` and for `Sum`.
template <class Likely, class Sum>
__device__ __forceinline__ void write_any_run(char* address, const View& view,
                                              const Sum (&run)[kRun], int count) {
  // A byte that is written has no sign.
  const Type type = view.type == kU8 && kIsInteger<Sum> ? kI8 : view.type;
  if (type == Element<Likely>::kType) return write_run<Likely>(address, view, run, count);
  if (type == Element<Sum>::kType) return write_run<Sum>(address, view, run, count);
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    if (i < count) write_any(address + i * view.col, type, run[i]);
  }
}
