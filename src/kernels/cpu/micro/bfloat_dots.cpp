// Two products of bfloat16s in each lane: AVX-512 BF16.
#include "micro/emulation.h"
#include "micro/word_loop.h"

namespace heurcache::HC_ISA {

#if defined(__AVX512BF16__) || defined(HC_EMULATE_FEATURES)
namespace {

struct BFloatStep {
  using Sums = Floats;
  HC_INLINE static void add(Sums& sums, Ints x, Ints w) {
#if defined(HC_EMULATE_FEATURES)
    sums = emulated<simde__m512, simde__m512bh>(simde_mm512_dpbf16_ps, sums, x, w);
#else
    sums = _mm512_dpbf16_ps(sums, __m512bh(x), __m512bh(w));
#endif
  }
};

}  // namespace

const NarrowTile kBFloatDotTile =
    word_tile<BFloatStep>(DType::kBFloat16, 0.55, multiply_bfloats_as_floats);
#else
const NarrowTile kBFloatDotTile{};
#endif

}  // namespace heurcache::HC_ISA
