// What the cost models of the float32 convolutions add to simd/machine.h.
#pragma once

#include "conv/conv.h"

namespace heurcache::HC_ISA::conv {

// These kernels choose their threads before their blocks, from the multiplications alone. That is
// only part of their work, so less of it justifies a thread.
constexpr double kMultipliesPerThread = 20e3;

// Puts these kernels' cycle counts on the scale of the other kernels'.
constexpr double kCalibration = 16.0 / 15;

// Cycles to read weights once. Packed ones belong to a layer, so other layers have usually pushed
// them out of the core's caches.
HC_INLINE double weight_cycles(const Conv& c, double bytes) {
  return c.packed ? bytes / 5 : streaming_cycles(bytes);
}

// Seconds for a job of `items` equal parts, with the overhead of a call.
HC_INLINE double estimate_seconds(double cycles, int threads, Index items) {
  const double share = double(ceil_div(items, threads)) / double(items);
  return (cycles * share + (threads > 1 ? 4e3 : 500)) * kCalibration * kCycleSeconds;
}

}  // namespace heurcache::HC_ISA::conv
