// One interface for the tiles that multiply 8-bit integers and 16-bit floats. Each processor
// feature has a variant, and narrow/ drives them all.
//
// A word is 32 bits: four bytes, two bfloat16s or one float, adjacent along the sum. A panel has
// `NarrowTile::panel` words for each step of the sum, one for each of its columns.
#pragma once

#include "simd/convert.h"

namespace heurcache::HC_ISA {

// x86 multiplies unsigned bytes of the input by signed weights. On Arm both are signed.
#if defined(__aarch64__)
using InputByte = std::int8_t;
#else
using InputByte = std::uint8_t;
#endif

// Windows of consecutive pixels, times consecutive panels. Distances in the input count bytes.
struct TileBlock {
  const char* line;  // The window of the first pixel of a line.
  Index x, rows;     // The first pixel's place in that line, and how many pixels there are.
  Index width, across, down;
  const Index* offsets;  // From a window's start to each run of adjacent words.
  Index runs, length;
  Index step;  // Words in one AMX instruction, or bytes between the taps of a depthwise run.
  const std::int32_t* panels;
  Index panel, panel_words;
  Index columns;
  // A tile may write up to whole vectors, and up to a multiple of `NarrowTile::rows` and 8 more.
  // One of vectors, with no spare steps, writes no further rows than a whole block has.
  std::int32_t* sums;
  Index pitch;
  const std::int32_t* initial;  // For a tile of vectors: null, or one row from which sums start.
};

struct NarrowTile {
  using Multiply = void (*)(const TileBlock&);

  enum Kind {
    kVectors,
    kMatrices,   // All pixels are `across` apart, and it reads up to 15 past the last.
    kDepthwise,  // A column reads its own channel, and weights are floats. It reads up to 7 past.
  };

  Kind kind;
  DType input;  // Either 8-bit type stands for InputByte.
  Index panel;
  Index rows, columns;  // The best size of a block.
  double cycles;        // For one row, one vector of columns and one step.
  Multiply multiply;
  // bfloat16 instructions take subnormals for zeros. This one reads the same panels, and does not.
  Multiply multiply_subnormals = nullptr;
  // If given, they bracket a thread's calls of `multiply`.
  void (*begin)(Index step) = nullptr;
  void (*end)() = nullptr;
  // If given, a panel has room for `spare_steps` after its own, and this fills them.
  void (*separate)(std::int32_t* panel, Index steps) = nullptr;
};

constexpr Index kMostBlockRows = 48;

// One for each step, and a list of those in use.
HC_INLINE Index spare_steps(Index steps) { return steps + ceil_div(steps + 1, kLanes); }

// Those that need a feature are empty in the sets that it does not extend.
extern const NarrowTile kFloatTile, kBFloatPairTile;
extern const NarrowTile kByteDotTile, kBFloatDotTile, kByteAmxTile, kBFloatAmxTile;
extern const NarrowTile kByteDepthwiseTile, kHalfDepthwiseTile, kBFloatDepthwiseTile;

// It is empty in the sets that lack its instruction.
extern const NarrowTile kBytePairTile;

// Whether two weights, times unsigned bytes, could sum to more than 16 bits hold.
using BytePairs = Vector<std::int16_t>;
HC_INLINE BytePairs could_saturate(BytePairs first, BytePairs second) {
  return Vector<std::uint16_t>(first + second + 128) > 256;
}

void multiply_bfloats_as_floats(const TileBlock& block);

}  // namespace heurcache::HC_ISA
