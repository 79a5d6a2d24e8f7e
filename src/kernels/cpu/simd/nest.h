// The loops of a kernel whose operands all have one shape, in any strides.
#pragma once

#include "runtime/thread_pool.h"
#include "simd/machine.h"

namespace heurcache::HC_ISA {

constexpr int kNestOperands = 4;

struct Loop {
  Index size = 1;
  Index strides[kNestOperands] = {};
};

struct Nest {
  // Innermost first. Those past `depth` have one step.
  Loop loops[kMaxDims];
  int depth;

  // Orders the axes, other than `skipped`, by the first operand's strides, and merges those that
  // adjoin in every operand. An absent operand has strides of 0.
  static Nest of(const Tensor* const* operands, int count, int skipped = -1);

  // The steps of the loops from `first` on.
  Index steps(int first) const;
  // Adds to `offsets` where each operand is at one of those steps.
  void locate(int first, Index step, Index* offsets) const;
};

// How the items of a kernel that is bound by memory are shared among threads.
struct Sharing {
  int threads;
  Index items, parts;

  // Fills in the kernel's estimate.
  static Sharing of(Index items, double cycles, const Options& options, NativeKernel& kernel);

  // Calls body(item, slot) for each item. A thread takes many neighbours at a time.
  template <class Body>
  HC_INLINE void run(const Body& body) const {
    parallel_for(threads, parts, [&](Index part, int slot) {
      const Share share(items, parts, part);
      for (Index item = share.begin; item < share.begin + share.size; ++item) body(item, slot);
    });
  }
};

constexpr const char* kNeedsFloat32 = "needs float32 operands";

template <class... Tensors>
HC_INLINE bool all_float32(const Tensors&... tensors) {
  return ((tensors.dtype == DType::kFloat32 || !tensors.present()) && ...);
}

// Estimated cycles to load or store one vector whose lanes lie `step` apart.
HC_INLINE double access_cycles(Index step) { return step == 0 || step == 1 ? 1.5 : 1.5 * kLanes; }

}  // namespace heurcache::HC_ISA
