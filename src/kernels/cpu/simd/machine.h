// The machine that every cost model assumes, and how work is divided. It has this processor's
// caches and a typical core, which starts two vector multiply-adds in each cycle.
#pragma once

#include "runtime/processor.h"
#include "simd/simd.h"

namespace heurcache::HC_ISA {

#if defined(__FMA__) || defined(__aarch64__)
constexpr double kMultiplyCycles = 0.51;  // For one vector multiply-add.
#else
constexpr double kMultiplyCycles = 0.75;
#endif

// What a kernel may fill of a core's first-level cache, and of its second.
HC_INLINE Index near_bytes() { return processor().first_cache * 3 / 4; }
HC_INLINE Index cache_bytes() { return processor().second_cache / 2; }

// Cycles to add one product to each of `sums` vectors. A multiply-add has a latency of four cycles,
// so fewer than eight independent sums take as long as eight.
HC_INLINE double step_cycles(double sums) { return max(sums * kMultiplyCycles, 4.2); }

constexpr double kLineBytes = 64;

// What a load that is not aligned adds: the wider a vector, the more often it spans two lines.
constexpr double kUnalignedCycles = 0.5 * kVectorBytes / kLineBytes;

// The least cycles to read `bytes` in order, which only counts once they outgrow a core's caches.
HC_INLINE double reading_cycles(double bytes) {
  return bytes > double(cache_bytes()) ? bytes / 18 : 0;
}

// Cycles to read `bytes` of weights once. Small ones stay in cache between calls.
HC_INLINE double streaming_cycles(double bytes) {
  return bytes / (bytes > double(processor().shared_cache) ? 6.0 : 12.0);
}

// How many of `threads` are worth waking for so many cycles of work.
HC_INLINE int useful_threads(double cycles, int threads, double cycles_per_thread = 50e3) {
  return int(max(1.0, min(double(threads), cycles / cycles_per_thread)));
}

// The index-th of `parts` nearly equal parts of [0, total).
struct Share {
  Index begin, size;

  HC_INLINE Share(Index total, Index parts, Index index)
      : begin(index * (total / parts) + min(index, total % parts)),
        size(total / parts + (index < total % parts)) {}
};

// The size of a part, when `total` is split into the fewest and most even parts of at most `limit`.
// Both the size and the limit are rounded up to a multiple of `unit`.
HC_INLINE constexpr Index even_part(Index total, Index limit, Index unit) {
  return round_up(ceil_div(total, ceil_div(total, round_up(max(limit, unit), unit))), unit);
}

}  // namespace heurcache::HC_ISA
