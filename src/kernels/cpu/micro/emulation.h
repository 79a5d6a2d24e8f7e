// Stands in for the features' instructions in the build that tests them without the hardware. The
// vector ones are SIMDe's. It has no AMX, so those are loops that follow Intel's description.
#pragma once

#if defined(HC_EMULATE_FEATURES)
#include <simde/x86/avx512/dpbf16.h>
#include <simde/x86/avx512/dpbusd.h>

#include "simd/simd.h"

namespace heurcache::HC_ISA {
namespace {

template <class Sum, class Factor, class Intrinsic, class Sums>
HC_NOINLINE Sums emulated(Intrinsic intrinsic, Sums sums, Ints x, Ints w) {
  return __builtin_bit_cast(Sums,
                            intrinsic(__builtin_bit_cast(Sum, sums), __builtin_bit_cast(Factor, x),
                                      __builtin_bit_cast(Factor, w)));
}

#if HC_VECTOR_BYTES == 64
struct Matrices {
  struct {
    std::uint8_t header[16];
    std::uint16_t row_bytes[16];
    std::uint8_t rows[16];
  } shapes;
  Ints registers[8][16];

  void load(int to, const void* source, Index stride) {
    if (!shapes.header[0]) __builtin_trap();
    for (int r = 0; r < shapes.rows[to]; ++r) {
      __builtin_memcpy(&registers[to][r], static_cast<const char*>(source) + r * stride,
                       shapes.row_bytes[to]);
    }
  }

  void store(int from, void* target, Index stride) const {
    for (int r = 0; r < shapes.rows[from]; ++r) {
      __builtin_memcpy(static_cast<char*>(target) + r * stride, &registers[from][r],
                       shapes.row_bytes[from]);
    }
  }

  template <class Sum, class Factor, class Intrinsic>
  void add(Intrinsic intrinsic, int sums, int x, int w) {
    if (shapes.row_bytes[x] != 4 * shapes.rows[w]) __builtin_trap();
    for (int r = 0; r < shapes.rows[sums]; ++r) {
      Ints& row = registers[sums][r];
      for (int k = 0; k < shapes.rows[w]; ++k) {
        row = emulated<Sum, Factor>(intrinsic, row, splat(registers[x][r][k]), registers[w][k]);
      }
    }
  }
};

[[maybe_unused]] thread_local Matrices matrices;
#endif

}  // namespace
}  // namespace heurcache::HC_ISA

#undef _tile_loadd
#undef _tile_stream_loadd
#undef _tile_stored
#undef _tile_zero
#undef _tile_dpbusd
#undef _tile_dpbf16ps
#define _tile_loadconfig(given) __builtin_memcpy(&matrices.shapes, given, 64)
#define _tile_release() (matrices.shapes = {})
#define _tile_loadd matrices.load
#define _tile_stream_loadd matrices.load
#define _tile_stored matrices.store
#define _tile_zero(which) __builtin_memset(matrices.registers[which], 0, 1024)
#define _tile_dpbusd(...) \
  matrices.add<simde__m512i, simde__m512i>(simde_mm512_dpbusd_epi32, __VA_ARGS__)
#define _tile_dpbf16ps(...) \
  matrices.add<simde__m512, simde__m512bh>(simde_mm512_dpbf16_ps, __VA_ARGS__)
#endif
