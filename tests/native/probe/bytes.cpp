#include "problem.h"
#include "simd/simd.h"

namespace heurcache::HC_ISA {
namespace {

// In each lane, the dot product of its four bytes with themselves. All must be below 128. The
// intrinsics compile only with the flags in flags.cmake.
HC_INLINE Ints square_bytes(Ints x) {
#if defined(__AVX512F__) && HC_VECTOR_BYTES == 64
  return Ints(_mm512_dpbusd_epi32(__m512i{}, __m512i(x), __m512i(x)));
#elif defined(__AVX2__) && HC_VECTOR_BYTES == 32
  return Ints(_mm256_dpbusd_avx_epi32(__m256i{}, __m256i(x), __m256i(x)));
#elif defined(__ARM_FEATURE_DOTPROD)
  return Ints(vdotq_s32(int32x4_t{}, int8x16_t(x), int8x16_t(x)));
#else
  Ints sums{};
  for (int shift = 0; shift < 32; shift += 8) sums += (x >> shift & 255) * (x >> shift & 255);
  return sums;
#endif
}

int run(const void* state, void* const* operands) {
  const Ints bytes = splat(*static_cast<const std::int32_t*>(state) * 0x01010101);
  *static_cast<std::int32_t*>(operands[0]) = square_bytes(bytes)[0];
  return kDone;
}

}  // namespace

const char* plan_probe_bytes(const ProbeProblem& problem, const Options&, NativeKernel& kernel) {
  kernel.emplace<std::int32_t>() = std::int32_t(problem.byte);
  kernel.run = run;
  return nullptr;
}

}  // namespace heurcache::HC_ISA
