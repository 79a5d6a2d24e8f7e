// What 8-bit kernels share: zero points, pairs of 16-bit values, and requantisation.
//
// Operands are widened to 16 bits, less their zero points, and two neighbours along the sum make
// one 32-bit word. A product of two words is exact in 32 bits, so nothing saturates.
#pragma once

#include "simd/block.h"

namespace heurcache::HC_ISA {

// The quantisation table, which an 8-bit kernel receives after `out`. Null means plain integers.
// Its 32-bit words are:
//
// - the zero points of the first operand, of `z` and of the result, and one unused word;
// - the second operand's zero point for each output channel;
// - the float32 multiplier of the sums for each output channel;
// - the float32 multiplier of `z` for each output channel.
struct Quant {
  const std::int32_t* table;
  Index channels;

  HC_INLINE std::int32_t input_zero() const { return table ? table[0] : 0; }
  HC_INLINE std::int32_t weight_zero(Index channel) const { return table ? table[4 + channel] : 0; }

  // Lanes past the last channel are zero.
  HC_INLINE Ints weight_zeros(Index channel) const { return table ? lanes(4, channel) : Ints{}; }
  HC_INLINE Floats multipliers(Index channel) const { return Floats(lanes(4 + channels, channel)); }
  HC_INLINE Floats z_multipliers(Index channel) const {
    return Floats(lanes(4 + 2 * channels, channel));
  }

 private:
  HC_INLINE Ints lanes(Index start, Index channel) const {
    if (channel + kLanes <= channels) return load(table + start + channel);
    Ints some{};
    for (Index i = channel; i < channels; ++i) some[i - channel] = table[start + i];
    return some;
  }
};

HC_INLINE bool is_8_bit(DType dtype) { return dtype == DType::kInt8 || dtype == DType::kUInt8; }

// The words of two vectors of values, `first` at the lower address.
HC_INLINE Ints pack_pairs(Ints first, Ints second) {
#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__
  return Ints(UInts(first) << 16 | (UInts(second) & 0xffff));
#else
  return Ints(UInts(second) << 16 | (UInts(first) & 0xffff));
#endif
}

HC_INLINE Ints wrapping_add(Ints a, Ints b) { return Ints(UInts(a) + UInts(b)); }

// Writes `count` values less `zero` as 16-bit integers. Both sides are used up to a whole vector.
HC_INLINE void store_int16(const std::int32_t* values, Index count, std::int32_t zero,
                           void* target) {
  for (Index i = 0; i < count; i += kLanes) {
    truncate(static_cast<std::int16_t*>(target) + i, Ints(UInts(load(values + i)) - zero));
  }
}

// How sums become results.
struct IntegerEpilogue {
  bool relu;
  bool requantise;  // To [lowest, highest]. Without a table, sums are truncated instead.
  bool narrow_z;    // `z` has a scale of its own, and is added after the multiplication.
  std::int32_t lowest, highest;
};

// The option "highest" caps requantised values, for storage that is narrower than its type.
IntegerEpilogue integer_epilogue(DType out, const Options& options);

// Works in place on a block whose columns are output channels, and whose rows are padded to whole
// vectors. `bias` is one such row and `z` such a block; either may be null.
void finish_sums(std::int32_t* sums, Index pitch, Index rows, Index columns,
                 const IntegerEpilogue& epilogue, const Quant& quant, Index first_channel,
                 const std::int32_t* bias = nullptr, const std::int32_t* z = nullptr);

}  // namespace heurcache::HC_ISA
