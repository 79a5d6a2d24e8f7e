// The narrow tiles that need no feature.
#include "micro/word_loop.h"
#include "simd/machine.h"

namespace heurcache::HC_ISA {
namespace {

struct FloatStep {
  using Sums = Floats;
  HC_INLINE static void add(Sums& sums, Ints x, Ints w) {
    sums = multiply_add(Floats(x), Floats(w), sums);
  }
};

// The upper halves come first, as in VDPBF16PS, so that both give the same bits.
struct WidenedPairStep {
  using Sums = Floats;
  HC_INLINE static void add(Sums& sums, Ints x, Ints w) {
    sums = multiply_add(Floats(x & ~0xffff), Floats(w & ~0xffff), sums);
    sums = multiply_add(Floats(UInts(x) << 16), Floats(UInts(w) << 16), sums);
  }
};

}  // namespace

const NarrowTile kFloatTile = word_tile<FloatStep>(DType::kFloat32, kMultiplyCycles * 1.05);

const NarrowTile kBFloatPairTile =
    word_tile<WidenedPairStep>(DType::kBFloat16, kMultiplyCycles * 3);

void multiply_bfloats_as_floats(const TileBlock& block) {
  multiply_words<WidenedPairStep, 2>(block);
}

}  // namespace heurcache::HC_ISA
