// Four products of bytes in each lane: AVX-512 VNNI, AVX-VNNI or Arm's dot product. None saturates.
#include "micro/emulation.h"
#include "micro/word_loop.h"

namespace heurcache::HC_ISA {

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__) || defined(__ARM_FEATURE_DOTPROD) || \
    defined(HC_EMULATE_FEATURES)
namespace {

struct ByteStep {
  using Sums = Ints;
  HC_INLINE static void add(Sums& sums, Ints x, Ints w) {
#if defined(__aarch64__)
    sums = vdotq_s32(sums, int8x16_t(x), int8x16_t(w));
#elif defined(HC_EMULATE_FEATURES) && HC_VECTOR_BYTES == 64
    sums = emulated<simde__m512i, simde__m512i>(simde_mm512_dpbusd_epi32, sums, x, w);
#elif defined(HC_EMULATE_FEATURES)
    sums = emulated<simde__m256i, simde__m256i>(simde_mm256_dpbusd_epi32, sums, x, w);
#elif HC_VECTOR_BYTES == 64
    sums = Ints(_mm512_dpbusd_epi32(__m512i(sums), __m512i(x), __m512i(w)));
#else
    sums = Ints(_mm256_dpbusd_avx_epi32(__m256i(sums), __m256i(x), __m256i(w)));
#endif
  }
};

}  // namespace

const NarrowTile kByteDotTile = word_tile<ByteStep>(DType::kUInt8, 0.55);
#else
const NarrowTile kByteDotTile{};
#endif

}  // namespace heurcache::HC_ISA
