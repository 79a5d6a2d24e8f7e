#include "simd/quant.h"

namespace heurcache::HC_ISA {
namespace {

HC_INLINE Floats clamp(Floats x, Floats low, Floats high) {
#if defined(__AVX2__) && HC_VECTOR_BYTES == 32
  return _mm256_min_ps(_mm256_max_ps(x, low), high);
#else
  x = x > low ? x : low;
  return x < high ? x : high;
#endif
}

// Keeps a product from fusing with the addition that follows it.
HC_INLINE Floats rounded(Floats x) {
  asm("" : "+m"(x));
  return x;
}

HC_INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }

}  // namespace

IntegerEpilogue integer_epilogue(DType out, const Options& options) {
  const bool is_signed = out == DType::kInt8;
  const Index lowest = is_signed ? -128 : 0, highest = lowest + 255;
  const Index cap = max(lowest, min(highest, options.get("highest", highest)));
  return {false, is_8_bit(out), false, std::int32_t(lowest), std::int32_t(cap)};
}

void finish_sums(std::int32_t* sums, Index pitch, Index rows, Index columns,
                 const IntegerEpilogue& epilogue, const Quant& quant, Index first_channel,
                 const std::int32_t* bias, const std::int32_t* z) {
  const bool requantise = epilogue.requantise && quant.table;
  const bool scaled_z = z && requantise && epilogue.narrow_z;
  if (!requantise && !bias && !z && !epilogue.relu) return;
  for (Index j = 0; j < columns; j += kLanes) {
    const Index end = j + rows * pitch;
    const Ints addend = bias ? load(bias + j) : Ints{};
    const auto total = [&](Index i) HC_LAMBDA { return wrapping_add(load(sums + i), addend); };
    if (z && !scaled_z) {
      for (Index i = j; i < end; i += pitch) {
        store(sums + i, wrapping_add(load(sums + i), load(z + i)));
      }
    }
    if (!requantise) {
      const Ints floor = splat<std::int32_t>(epilogue.relu ? 0 : INT32_MIN);
      for (Index i = j; i < end; i += pitch) store(sums + i, total(i) > floor ? total(i) : floor);
      continue;
    }
    // The bounds are whole, so clamping before rounding gives what clamping after it would. It also
    // keeps the product from fusing with the addition that rounds it.
    constexpr float kRounder = 0x1.8p23f;
    const std::int32_t zero = quant.table[2];
    const Floats low = splat(epilogue.relu ? 0.0f : float(epilogue.lowest - zero));
    const Floats high = splat(float(epilogue.highest - zero));
    const Floats multipliers = quant.multipliers(first_channel + j);
    const Ints offset = zero - Ints(splat(kRounder));
    const auto put = [&](Index i, Floats value) HC_LAMBDA {
      store(sums + i, Ints(clamp(value, low, high) + kRounder) + offset);
    };
    if (!scaled_z) {
      for (Index i = j; i < end; i += pitch) put(i, to_floats(total(i)) * multipliers);
      continue;
    }
    const Floats z_multipliers = quant.z_multipliers(first_channel + j);
    const Ints minus_z_zero = splat(-quant.table[1]);
    for (Index i = j; i < end; i += pitch) {
      const Floats extra = to_floats(wrapping_add(load(z + i), minus_z_zero)) * z_multipliers;
      put(i, rounded(to_floats(total(i)) * multipliers) + rounded(extra));
    }
  }
}

}  // namespace heurcache::HC_ISA
