// Included ahead of a .cu file so that g++ can compile it. The functions declared here live in the
// emulated driver. It avoids the C++ library, because it is compiled once per kernel.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "runtime.h"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#define __grid_constant__
// Blocks run one at a time, so one copy serves them all.
#define __shared__ static

#define threadIdx emu::place.thread
#define blockIdx emu::place.block
#define blockDim emu::place.block_size
#define gridDim emu::place.grid_size

// The alignment is what lets UBSan catch an access that would fault on a GPU.
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

extern "C" {
float expf(float);
double exp(double);
float erfcf(float);
double erfc(double);
float tanhf(float);
double tanh(double);
float fabsf(float);
float rintf(float);
float sqrtf(float);
}

inline void __trap() { __builtin_trap(); }

template <class T>
T min(T a, T b) {
  return b < a ? b : a;
}
template <class T>
T max(T a, T b) {
  return a < b ? b : a;
}

inline void __syncthreads() { emu::sync_block(); }
inline int __syncthreads_or(int predicate) {
  static bool any;
  any |= predicate;
  __syncthreads();
  const bool result = any;
  __syncthreads();
  any = false;
  __syncthreads();
  return result;
}
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }
// Kernels are compiled with -ffp-contract=off, so these round once each, as on a GPU.
inline float __fmul_rn(float a, float b) { return a * b; }
inline float __fadd_rn(float a, float b) { return a + b; }

inline size_t __cvta_generic_to_shared(const void* pointer) {
  return static_cast<const char*>(pointer) - emu::place.shared;
}

template <class T>
T atomicAdd(T* address, T value) {
  T old = *address;
  *address = old + value;
  return old;
}

namespace emu {

// Reads a kernel's parameters from a launch buffer, each at its natural alignment.
struct ParameterReader {
  const char* buffer;
  size_t offset = 0;

  template <class T>
  void skip() {
    offset = (offset + alignof(T) - 1) / alignof(T) * alignof(T) + sizeof(T);
  }
  template <class T>
  T next() {
    skip<T>();
    T value;
    __builtin_memcpy(&value, buffer + offset - sizeof(T), sizeof(T));
    return value;
  }
};

template <auto kernel, class... Parameters>
Kernel describe(void (*)(Parameters...), unsigned max_threads) {
  // Unlike a call's arguments, the items of a braced list are evaluated from left to right.
  struct Call {
    Call(Parameters... parameters) { kernel(parameters...); }
  };
  ParameterReader sizes{nullptr};
  (sizes.skip<Parameters>(), ...);
  auto run = [](const char* buffer) {
    ParameterReader reader{buffer};
    Call{reader.next<Parameters>()...};
  };
  return {run, sizes.offset, max_threads};
}

}  // namespace emu
