// Copies a band of the input, with its padding.
#include "narrow/layer.h"

namespace heurcache::HC_ISA::narrow_types {
namespace {

using Bytes = Vector<std::uint8_t>;

// It works forwards through the band, and may write up to a vector past what it is asked to.
struct Stager {
  const Layer& s;
  char* memory;
  Bytes padding, flip;
  LeastExponent least;

  void pad(char* target, Index pixels) const {
    auto* bytes = reinterpret_cast<std::uint8_t*>(target);
    for (Index i = 0; i < pixels * s.pixel_bytes; i += kVectorBytes) store(bytes + i, padding);
  }

  // The first `count` bytes, then those of `rest`. `readable` bytes belong to the operand.
  HC_INLINE static Bytes load_some(const std::uint8_t* source, Index count,
                                   [[maybe_unused]] Index readable, Bytes rest) {
#if defined(__AVX512BW__) && HC_VECTOR_BYTES == 64
    return Bytes(_mm512_mask_loadu_epi8(__m512i(rest), (1ull << count) - 1, source));
#else
    if (readable < kVectorBytes) return __builtin_memcpy(&rest, source, count), rest;
    const Bytes places = Bytes(lane_numbers() * 0x04040404 + 0x03020100);
    return places < std::uint8_t(count) ? load(source) : rest;
#endif
  }

  // Pixels that fill one integer, as those of a colour image do, go faster than through vectors.
  // Returns how many it copied, which is never all, since it reads into the next pixel.
  template <class Unit, bool kScans>
  Index spread(const std::uint8_t* source, Index bytes, Index count, std::uint8_t* target) {
    constexpr Index kTogether = kVectorBytes / sizeof(Unit);
    Unit mask = 0, rest = Vector<Unit>(padding)[0];
    __builtin_memset(&mask, 0xff, bytes);
    rest = (rest & ~mask) | (Vector<Unit>(flip)[0] & mask);
    count = max<Index>(count - (Index(sizeof(Unit)) - 1) / bytes, 0) / kTogether * kTogether;
    for (Index i = 0; i < count; i += kTogether) {
      HC_UNROLL
      for (Index j = 0; j < kTogether; ++j, source += bytes) {
        Unit value;
        __builtin_memcpy(&value, source, sizeof value);
        value = (value & mask) ^ rest;
        __builtin_memcpy(target + (i + j) * sizeof value, &value, sizeof value);
      }
    }
    for (Index i = 0; kScans && i < count; i += kTogether) {
      least.see(Shorts(load(target + i * sizeof(Unit))));
    }
    return count;
  }

  template <bool kScans>
  void copy_dense(const std::uint8_t* source, Index stride, Index count, std::uint8_t* target) {
    Index bytes = s.channels * size_of(s.tile->input), pitch = s.pixel_bytes;
    if (stride == bytes && pitch == bytes) {
      pitch = bytes *= count, count = 1;
    } else if (stride == bytes && (pitch == 4 || pitch == 8)) {
      const Index done = pitch == 4 ? spread<std::uint32_t, kScans>(source, bytes, count, target)
                                    : spread<std::uint64_t, kScans>(source, bytes, count, target);
      source += done * stride, target += done * pitch, count -= done;
    }
    const Index whole = bytes / kVectorBytes * kVectorBytes;
    const Bytes flipped = flip, rest = padding ^ flip;
    LeastExponent seen = least;
    const auto put = [&](Index at, Bytes value) HC_LAMBDA {
      if (kScans) seen.see(Shorts(value));
      store(target + at, kScans ? value : value ^ flipped);
    };
    for (; count--; source += stride, target += pitch) {
      Index at = 0;
      for (; at < whole; at += kVectorBytes) put(at, load(source + at));
      if (at < bytes) {
        put(at, load_some(source + at, bytes - at, count * stride + bytes - at, rest));
        at += kVectorBytes;
      }
      for (; at < pitch; at += kVectorBytes) put(at, rest);
    }
    least = seen;
  }

  template <class Stored, class Sum>
  void gather(const View& source, Index count, Stored* dense) const {
    const Index channels = s.channels, row = source.row;
    if (channels < kLanes || count < kLanes || row != 1) {
      for (Index c = 0; c < channels; ++c) {
        const Stored* plane = static_cast<const Stored*>(source.data) + c * source.column;
        for (Index i = 0; i < count; ++i) dense[i * channels + c] = plane[i * row];
      }
      return;
    }
    Sum* wide = reinterpret_cast<Sum*>(memory + s.wide_at);
    const Index piece = min(kPieceChannels, channels);
    for (Index next = 0; next < channels; next += piece) {
      const Index c = min(next, channels - piece);
      read_block(source.at(0, c), count, piece, wide, kPieceChannels);
      write_block(wide, kPieceChannels, count, piece, {dense + c, source.dtype, channels, 1});
    }
  }

  void copy(View source, Index count, char* target) {
    if (s.tile->input == DType::kFloat32) {
      return read_block(source, count, s.channels, reinterpret_cast<float*>(target), s.channels);
    }
    const Index size = size_of(source.dtype);
    const Index piece = source.column == 1 ? count : even_part(count, kPiecePixels, 1);
    for (Index i = 0; i < count; i += piece) {
      const Index pixels = min(piece, count - i);
      View dense = source.at(i, 0);
      if (source.column != 1) {
        void* buffer = memory + s.dense_at;
        if (size == 1)
          gather<std::uint8_t, Word>(dense, pixels, static_cast<std::uint8_t*>(buffer));
        if (size == 2)
          gather<std::uint16_t, float>(dense, pixels, static_cast<std::uint16_t*>(buffer));
        dense = {buffer, source.dtype, s.channels, 1};
      }
      (this->*(s.tile->multiply_subnormals ? &Stager::copy_dense<true>
                                           : &Stager::copy_dense<false>))(
          static_cast<const std::uint8_t*>(dense.data), dense.row * size, pixels,
          reinterpret_cast<std::uint8_t*>(target + i * s.pixel_bytes));
    }
  }
};

}  // namespace

int stage(const Layer& s, const Operands& operands, const Region& region, char* memory) {
  const auto padding = std::uint8_t(s.integer() ? input_zero(s, operands.quant) : 0);
  const auto flip = std::uint8_t(shift_to<InputByte>(s.x.pixels.dtype));
  Stager stager{s, memory, splat(padding), splat(flip), {}};
  const Index width = s.line_pixels(region.columns), lines = s.phase_lines(region.rows);
  const Index left = region.left * s.columns.stride - s.columns.pad;
  const Index before = min(width, max<Index>(-left, 0));
  const Index inside = max<Index>(min(width, s.columns.in - left) - before, 0);
  char* target = memory + s.band_at;
  for (Index phase = 0; phase < s.phases(); ++phase) {
    for (Index line = 0; line < lines; ++line, target += width * s.pixel_bytes) {
      const Index y = (region.top + line) * s.rows.stride + phase - s.rows.pad;
      if (y < 0 || y >= s.rows.in || !inside) {
        stager.pad(target, width);
        continue;
      }
      stager.pad(target, before);
      stager.copy(operands.x.at(y, left + before, 0), inside, target + before * s.pixel_bytes);
      stager.pad(target + (before + inside) * s.pixel_bytes, width - before - inside);
    }
  }
  return s.tile->multiply_subnormals ? stager.least.value() : 0;
}

}  // namespace heurcache::HC_ISA::narrow_types
