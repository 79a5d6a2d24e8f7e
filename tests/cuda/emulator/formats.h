// The 16-bit floating-point formats, converted by the host compiler rather than by the kernels.
#pragma once

#include <cmath>
#include <cstdint>

namespace emu {

inline float from_half(uint16_t bits) { return __builtin_bit_cast(_Float16, bits); }

inline uint16_t to_half(double value) {
  return __builtin_bit_cast(uint16_t, static_cast<_Float16>(value));
}

inline float from_bfloat(uint16_t bits) { return __builtin_bit_cast(float, uint32_t{bits} << 16); }

// Rounds to nearest, ties to even.
inline uint16_t to_bfloat(float value) {
  if (std::isnan(value)) return 0x7fff;
  const uint32_t bits = __builtin_bit_cast(uint32_t, value);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace emu
