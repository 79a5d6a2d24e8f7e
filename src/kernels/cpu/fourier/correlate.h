// A filter by Fourier transforms of overlapping tiles. The kernel is real, so two tiles go through
// one complex transform, as its real and imaginary parts.
#pragma once

#include "fourier/tiling.h"
#include "runtime/thread_pool.h"

namespace heurcache::HC_ISA {

// One input, its kernel and its result. A position is a plane, a row and a column: of the result,
// or of the padded input, where the result's window starts.
template <class T>
struct Signal {
  // Changes when the weights do, and is not null.
  const void* kernel_identity;
  // Whether a weight of zero makes no term, even with a NaN.
  bool skips_zeros = false;
  // The least magnitude of a result whose sign is known, unless its window holds only zeros.
  T least = 0;

  // Reads the weights in row-major order.
  virtual void read_kernel(T* target) const = 0;
  // These two return null unless part of a row lies in memory as adjacent Ts.
  virtual const T* input_at(const Index* at, Index count) const = 0;
  virtual T* result_at(const Index* at) const = 0;
  // These two may overwrite their buffers up to a whole vector.
  virtual void read(const Index* at, Index count, T* target) const = 0;
  virtual void write(const Index* at, Index count, T* sums, T* spare) const = 0;
};

// Describes the kernel whose spectrum a thread's workspace holds. It lies at the start of that.
template <class T>
struct KernelTraits {
  const void* identity;
  bool declined;  // It is not finite, or near the limits of T.
  int sign;       // 0 if the weights have both.
  T unit;         // What they were divided by.
};

template <class T>
HC_INLINE KernelTraits<T>& kernel_traits(char* memory) {
  return *reinterpret_cast<KernelTraits<T>*>(memory);
}

// Computes the results of two tiles. `memory` comes from `for_pairs`.
template <class T>
void correlate_pair(const Tiling& tiling, const Signal<T>& signal, Index pair, char* memory);

// Calls body(item, the thread's memory) for each item. `slots` holds Tiling::bytes for each thread.
// Returns false if a kernel was declined.
template <class T, class Body>
HC_INLINE bool for_pairs(const Tiling& tiling, int threads, char* slots, Index items,
                         const Body& body) {
  const auto memory = [&](int slot) { return slots + slot * tiling.bytes; };
  for (int slot = 0; slot < threads; ++slot) kernel_traits<T>(memory(slot)) = {};
  parallel_for(threads, items, [&](Index item, int slot) { body(item, memory(slot)); });
  for (int slot = 0; slot < threads; ++slot) {
    if (kernel_traits<T>(memory(slot)).declined) return false;
  }
  return true;
}

}  // namespace heurcache::HC_ISA
