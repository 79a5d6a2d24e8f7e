// The innermost product of the GEMM-shaped kernels: a few pixels by one panel of filters.
#pragma once

#include "conv/conv.h"

namespace heurcache::HC_ISA::conv {

// The sums, one row of the panel and one broadcast input fill the registers.
constexpr int kTileRows = 6;
constexpr int kPanelVectors = kRegisters / 8;
constexpr Index kPanel = kPanelVectors * kLanes;

template <int kRows, int kVectors>
struct RegisterTile {
  Floats sums[kRows][kVectors];

  HC_INLINE RegisterTile() {
    HC_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = Floats{};
  }

  // Adds input(row) times one row of the panel to each row of sums.
  template <class Input>
  HC_INLINE void add(const float* weights, const Input& input) {
    Floats w[kVectors];
    HC_UNROLL
    for (int v = 0; v < kVectors; ++v) w[v] = load(weights + v * kLanes);
    HC_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Floats x = splat(input(row));
      HC_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[row][v] = multiply_add(x, w[v], sums[row][v]);
    }
  }
};

// Fetches the weights that come next while the present ones are in use. In a network they come
// from memory, and every tile that uses the present ones fetches an equal part.
struct Lookahead {
  std::uintptr_t address;  // Not a pointer, since it runs past the last panel.
  Index step;              // Bytes for each row of the panel.

  HC_INLINE explicit Lookahead(Index tiles)
      : address(0), step(ceil_div(kPanel * kFloatBytes, tiles)) {}

  HC_INLINE void aim(const float* weights, Index distance) {
    address = reinterpret_cast<std::uintptr_t>(weights) + distance * kFloatBytes;
  }

  HC_INLINE void fetch() {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
    address += step;
  }
};

}  // namespace heurcache::HC_ISA::conv
