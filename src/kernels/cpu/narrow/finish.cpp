// Turns sums into results. The common cases go from the sums to `out` in one pass.
#include "narrow/layer.h"

namespace heurcache::HC_ISA::narrow_types {
namespace {

// At least one vector of channels, which are adjacent in `out`.
struct Rows {
  const Word *sums, *addends;
  Index pitch, count, channels;
  View out;
};

// The same steps as `finish_sums`, for kVectors of channels from `first` on.
template <int kVectors>
void requantise(const Rows& rows, Index first, const IntegerEpilogue& epilogue, const Quant& quant,
                Index channel) {
  Ints addends[kVectors];
  Floats multipliers[kVectors];
  HC_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    addends[v] = load(rows.addends + first + v * kLanes);
    multipliers[v] = quant.multipliers(channel + first + v * kLanes);
  }
  const Word zero = quant.table[2], *sums = rows.sums + first;
  const float low = epilogue.relu ? 0 : float(epilogue.lowest - zero);
  const float high = float(epilogue.highest - zero);
  auto* out = static_cast<std::uint8_t*>(rows.out.data) + first;
  const Index pitch = rows.pitch, out_pitch = rows.out.row;
  // Vectors are numbered row by row.
  const auto scaled = [&](int vector) HC_LAMBDA {
    const int v = vector % kVectors;
    const Ints sum = load(sums + vector / kVectors * pitch + v * kLanes);
    return __builtin_convertvector(wrapping_add(sum, addends[v]), Floats) * multipliers[v];
  };
#if defined(__AVX512BW__) && HC_VECTOR_BYTES == 64
  // Saturating packs do part of the clamping, on values that count from the type's lowest. The
  // last step may read three of the block's spare rows.
  constexpr int kRows = 4 / kVectors;
  const __m512i zeros = _mm512_set1_epi16(short(zero - epilogue.lowest));
  const __m512i floor = _mm512_set1_epi8(char(Word(low) + zero - epilogue.lowest));
  const __m512i sign = _mm512_set1_epi8(char(epilogue.lowest));
  const Ints order = lane_numbers() % 4 * 4 + lane_numbers() / 4;
  const auto pair = [&](int vector) HC_LAMBDA {
    const __m512i a = _mm512_maskz_cvtps_epi32(0xffff, at_most(scaled(vector), splat(high)));
    const __m512i b = _mm512_maskz_cvtps_epi32(0xffff, at_most(scaled(vector + 1), splat(high)));
    return _mm512_adds_epi16(_mm512_packs_epi32(a, b), zeros);
  };
  for (Index left = rows.count; left > 0; left -= kRows, sums += kRows * pitch) {
    const __m512i mixed = _mm512_max_epu8(_mm512_packus_epi16(pair(0), pair(2)), floor) ^ sign;
    const __m512i bytes = _mm512_maskz_permutexvar_epi32(0xffff, __m512i(order), mixed);
    Vector<std::uint8_t, kVectors * kLanes> pieces[kRows];
    __builtin_memcpy(pieces, &bytes, sizeof bytes);
    HC_UNROLL
    for (int r = 0; r < kRows; ++r, out += out_pitch) {
      if (r >= left) return;
      __builtin_memcpy(out, &pieces[r], sizeof pieces[r]);
    }
  }
#else
  constexpr float kRounder = 0x1.8p23f;
  const Ints offset = zero - Ints(splat(kRounder));
  for (Index left = rows.count; left; --left, sums += pitch, out += out_pitch) {
    HC_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      truncate(out + v * kLanes, Ints(clamp(scaled(v), low, high) + kRounder) + offset);
    }
  }
#endif
}

void requantise(const Rows& rows, const IntegerEpilogue& epilogue, const Quant& quant,
                Index channel) {
  for (Index j = 0, vectors; j < rows.channels; j += vectors * kLanes) {
    const Index left = rows.channels - j;
    vectors = left >= 4 * kLanes ? 4 : left >= 2 * kLanes ? 2 : 1;
    const auto columns = vectors == 4   ? requantise<4>
                         : vectors == 2 ? requantise<2>
                                        : requantise<1>;
    columns(rows, min(j, rows.channels - kLanes), epilogue, quant, channel);
  }
}

template <class T, bool kClamps>
void round_floats(const Rows& rows, const Activator activation) {
  const Word *sums = rows.sums, *addends = rows.addends;
  const Index channels = rows.channels, pitch = rows.pitch, out_pitch = rows.out.row;
  T* out = static_cast<T*>(rows.out.data);
  for (Index left = rows.count; left; --left, sums += pitch, out += out_pitch) {
    const auto result = [&](Index j) HC_LAMBDA {
      const Floats total = Floats(load(sums + j)) + Floats(load(addends + j));
      return kClamps ? activation.clamped(total) : total;
    };
    Index j = 0;
#if defined(__AVX512BW__) && HC_VECTOR_BYTES == 64
    const auto rounded = [](Floats value) HC_LAMBDA {
      const __m512i bits = __m512i(value), down = __m512i(UInts(value) + 0x7fff);
      const __mmask16 odd = _mm512_test_epi32_mask(bits, _mm512_set1_epi32(0x10000));
      return _mm512_mask_add_epi32(down, odd, bits, _mm512_set1_epi32(0x8000));
    };
    const __m512i upper_halves = __m512i(lane_numbers() * 0x40004 + 0x30001);
    for (; std::is_same_v<T, BFloat> && j + 2 * kLanes <= channels; j += 2 * kLanes) {
      const Floats a = result(j), b = result(j + kLanes);
      if (_mm512_cmp_ps_mask(a, b, _CMP_UNORD_Q)) break;
      _mm512_storeu_si512(out + j, _mm512_permutex2var_epi16(rounded(a), upper_halves, rounded(b)));
    }
#endif
    for (; j < channels; j += kLanes) {
      const Index at = min(j, channels - kLanes);
      narrow(out + at, result(at));
    }
  }
}

template <class T>
void round_floats(const Rows& rows, const Activator& activation) {
  (activation.kind == Activation::kNone ? round_floats<T, false>
                                        : round_floats<T, true>)(rows, activation);
}

}  // namespace

void finish(const Layer& s, const Operands& operands, Index y, Index x, Index count,
            Index first_filter, Index filters, const Word* addends, Word* sums, Index pitch,
            char* memory) {
  const View out = operands.out.at(y, x, first_filter);
  const bool has_z = s.z.pixels.dtype != DType::kNone;
  const bool direct = !has_z && out.column == 1 && filters >= kLanes;
  const Rows rows{sums, addends, pitch, count, filters, out};
  Word* z = has_z ? reinterpret_cast<Word*>(memory + s.z_at) : nullptr;
  if (s.integer()) {
    const Index channel = operands.first_channel + first_filter;
    if (direct && s.epilogue.requantise && operands.quant.table) {
      return requantise(rows, s.epilogue, operands.quant, channel);
    }
    if (direct && out.dtype == DType::kInt32 && !s.epilogue.relu) {
      for (Index i = 0; i < count; ++i, sums += pitch) {
        Word* target = static_cast<Word*>(out.data) + i * out.row;
        for (Index j = 0; j < filters; j += kLanes) {
          const Index at = min(j, filters - kLanes);
          store(target + at, wrapping_add(load(sums + at), load(addends + at)));
        }
      }
      return;
    }
    if (z) read_block(operands.z.at(y, x, first_filter), count, filters, z, pitch);
    finish_sums(sums, pitch, count, filters, s.epilogue, operands.quant, channel, addends, z);
    return write_block(sums, pitch, count, filters, out);
  }
  if (direct && !s.activation.curved) {
    if (out.dtype == DType::kBFloat16) return round_floats<BFloat>(rows, s.activation);
    if (out.dtype == DType::kFloat16) return round_floats<Half>(rows, s.activation);
  }
  float* values = reinterpret_cast<float*>(sums);
  if (z)
    read_block(operands.z.at(y, x, first_filter), count, filters, reinterpret_cast<float*>(z),
               pitch);
  for (Index row = 0; row < count * pitch; row += pitch) {
    for (Index j = 0; j < filters; j += kLanes) {
      const Floats total = load(values + row + j) + Floats(load(addends + j));
      store(values + row + j, s.activation.clamped(z ? total + Floats(load(z + row + j)) : total));
    }
  }
  s.activation.bend(values, filters, count, pitch);
  write_block(values, pitch, count, filters, out);
}

}  // namespace heurcache::HC_ISA::narrow_types
