#include "simd/nest.h"

namespace heurcache::HC_ISA {

Nest Nest::of(const Tensor* const* operands, int count, int skipped) {
  const auto reach = [](const Loop& loop) { return max(loop.strides[0], -loop.strides[0]); };
  Loop sorted[kMaxDims];
  int axes = 0;
  for (int axis = 0; axis < operands[0]->ndim; ++axis) {
    Loop loop{operands[0]->shape[axis]};
    if (axis == skipped || loop.size == 1) continue;
    for (int i = 0; i < count; ++i) {
      loop.strides[i] = operands[i]->present() ? operands[i]->strides[axis] : 0;
    }
    int place = axes++;
    for (; place > 0 && reach(sorted[place - 1]) > reach(loop); --place) {
      sorted[place] = sorted[place - 1];
    }
    sorted[place] = loop;
  }
  Nest nest{};
  for (int axis = 0; axis < axes; ++axis) {
    Loop& inner = nest.loops[max(nest.depth - 1, 0)];
    bool adjoins = nest.depth > 0;
    for (int i = 0; i < count; ++i) {
      adjoins &= sorted[axis].strides[i] == inner.size * inner.strides[i];
    }
    if (adjoins) {
      inner.size *= sorted[axis].size;
    } else {
      nest.loops[nest.depth++] = sorted[axis];
    }
  }
  return nest;
}

Index Nest::steps(int first) const {
  Index count = 1;
  for (int i = first; i < depth; ++i) count *= loops[i].size;
  return count;
}

void Nest::locate(int first, Index step, Index* offsets) const {
  for (const Loop* loop = loops + first; step; step /= loop++->size) {
    for (int i = 0; i < kNestOperands; ++i) offsets[i] += step % loop->size * loop->strides[i];
  }
}

Sharing Sharing::of(Index items, double cycles, const Options& options, NativeKernel& kernel) {
  // The cycles assume warm caches. The data is seldom there, and each core brings its own.
  constexpr double kCyclesPerThread = 5e3;
  const int threads =
      int(min<Index>(useful_threads(cycles, options.threads, kCyclesPerThread), items));
  kernel.estimate = (100 + cycles / threads) * kCycleSeconds;
  // An interrupt is noticed between parts.
  constexpr double kMostCyclesInAPart = 1e7;
  const double parts = max(threads == 1 ? 1.0 : 4.0 * threads, cycles / kMostCyclesInAPart);
  return {threads, items, Index(min(double(items), parts))};
}

}  // namespace heurcache::HC_ISA
