// The machine that the cost estimates assume. They only have to rank algorithms, so they count
// cycles of a typical core: 3 GHz, with two vector multiply-adds in each.
#pragma once

#include "conv/conv.h"

namespace heurcache::HC_ISA::conv {

#if defined(__FMA__) || defined(__aarch64__)
constexpr double kMultiplyCycles = 0.51;
#else
constexpr double kMultiplyCycles = 0.75;
#endif

// What a kernel may fill of a core's second-level cache.
constexpr Index kCacheBytes = 256 << 10;

// A multiply-add takes four cycles, so fewer than eight independent sums cannot keep up.
HC_INLINE double step_cycles(double sums) { return max(sums * kMultiplyCycles, 4.2); }

// Cycles to read `bytes` of weights once. Small ones stay in cache between calls.
HC_INLINE double streaming_cycles(double bytes) { return bytes / (bytes > 12e6 ? 6.0 : 12.0); }

// Waking a thread costs about as much as this much work.
constexpr double kCyclesPerThread = 20e3;

HC_INLINE int useful_threads(int threads, double cycles) {
  return int(max(1.0, min(double(threads), cycles / kCyclesPerThread)));
}

// Seconds for `items` equal parts of a job.
HC_INLINE double estimate(double cycles, int threads, Index items) {
  const double share = double(ceil_div(items, threads)) / double(items);
  return (cycles * share + (threads > 1 ? 4e3 : 500)) / 3e9;
}

}  // namespace heurcache::HC_ISA::conv
