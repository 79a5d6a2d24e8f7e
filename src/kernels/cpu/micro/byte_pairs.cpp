// Four products of bytes in each lane, on x86 without VNNI. VPMADDUBSW sums two of them in 16 bits
// and saturates, so the tile is exact only for weights of at most kSmallWeight.
#include "micro/word_loop.h"

namespace heurcache::HC_ISA {

#if (defined(__AVX512BW__) && HC_VECTOR_BYTES == 64) || (defined(__AVX2__) && HC_VECTOR_BYTES == 32)
namespace {

static_assert(2 * 255 * kSmallWeight <= 32767);

struct PairStep {
  using Sums = UInts;
  HC_INLINE static void add(Sums& sums, Ints x, Ints w) {
#if HC_VECTOR_BYTES == 64
    const Ints pairs = Ints(_mm512_maddubs_epi16(__m512i(x), __m512i(w)));
#else
    const Ints pairs = Ints(_mm256_maddubs_epi16(__m256i(x), __m256i(w)));
#endif
    accumulate(sums, pairs, splat(0x10001));
  }
};

}  // namespace

const NarrowTile kBytePairTile = word_tile<PairStep>(DType::kUInt8, 1.0);
#else
const NarrowTile kBytePairTile{};
#endif

}  // namespace heurcache::HC_ISA
