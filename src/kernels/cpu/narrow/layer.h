// Sums of products of 8-bit integers or 16-bit floats, on any tile of micro/narrow_tile.h. A layer
// is one group of a convolution; a matrix product is a layer with one line of pixels and one tap.
//
// A band of the input is copied with its padding, channels last and in its own type. Tiles read
// windows from it in place, and a block of sums is finished while it is in the first-level cache.
// Bytes without a window need no band, and plain int32 results no finishing.
//
// Bytes are multiplied as they are, and zero points are settled afterwards:
//   sum (x - x0)(w - w0) = sum x w - x0 sum w - w0 sum (x - x0).
// Padding holds x0. All of this wraps in 32 bits, so results equal the plain sum's.
#pragma once

#include "micro/narrow_tile.h"
#include "simd/activation.h"
#include "simd/quant.h"

namespace heurcache::HC_ISA::narrow_types {

using Word = std::int32_t;
using Shorts = Vector<std::uint16_t>;

struct Axis {
  Index in = 1, out = 1, taps = 1, stride = 1, dilation = 1, pad = 0;

  HC_INLINE Index reach() const { return (taps - 1) * dilation; }
};

// Its view has a row for each pixel of a line, and a column for each channel.
struct Image {
  View pixels;
  Index down;

  HC_INLINE View at(Index y, Index x, Index channel) const {
    return pixels.moved(y * down).at(x, channel);
  }
};

// Its view is the first tap, with a row for each channel and a column for each filter.
struct Filters {
  View tap;
  Index down, across;
};

// A part of the result.
struct Region {
  Index top, rows, left, columns, first_filter, filters;
};

struct Layer {
  // The caller fills these, and `plan` the others.
  const NarrowTile* tile;
  Axis rows, columns;
  Index channels, filters;
  Image x, z, out;  // With null data.
  Filters w;
  IntegerEpilogue epilogue;
  Activator activation;

  Index tap_words;    // Of a filter.
  Index pixel_bytes;  // In a band.
  Index runs, length, step;
  Index panel_words;  // The sum's steps, any spare ones, and one more; see `pack`.
  Index band_rows, band_columns, block_filters;
  Region part;  // The sizes of one item of work.
  Index parts;
  // Whether tiles could do without a copied band, and put whole blocks of sums straight in `out`.
  bool reads_in_place, writes_in_place;
  int threads;
  double cycles, packing_cycles;
  Index offsets_at, wide_at, dense_at, sums_at, z_at, band_at, slot_bytes;

  HC_INLINE bool integer() const { return is_8_bit(tile->input); }
  HC_INLINE bool depthwise() const { return tile->kind == NarrowTile::kDepthwise; }
  HC_INLINE Index taps() const { return rows.taps * columns.taps; }
  HC_INLINE Index depth() const { return depthwise() ? 1 : channels; }  // Of a filter.
  HC_INLINE Index per_word() const { return depthwise() ? 1 : 4 / size_of(tile->input); }
  HC_INLINE Index steps() const { return taps() * tap_words; }
  HC_INLINE Index packed_words(Index count) const {
    return ceil_div(count, tile->panel) * panel_words;
  }

  // A band keeps lines that are a stride apart together, as one phase. Then the windows of one
  // line of results follow those of the line before at an even distance.
  HC_INLINE Index phases() const { return min(rows.stride, rows.reach() + 1); }
  HC_INLINE Index phase_lines(Index results) const { return results + rows.reach() / rows.stride; }
  HC_INLINE Index line_pixels(Index results) const {
    return (results + columns.reach() / columns.stride) * columns.stride;
  }

  HC_INLINE Region region(Index index) const {
    const Index downs = ceil_div(rows.out, part.rows),
                acrosses = ceil_div(columns.out, part.columns);
    const Index top = index / acrosses % downs * part.rows, left = index % acrosses * part.columns;
    const Index first = index / (acrosses * downs) * part.filters;
    return {top,   min(part.rows, rows.out - top),    left, min(part.columns, columns.out - left),
            first, min(part.filters, filters - first)};
  }
};

// Pixels that are transposed together, and channels that are transposed or packed together.
constexpr Index kPiecePixels = 64, kPieceChannels = 32;

// Plans for `count` such layers in one call, whose items pack their own filters if `packs`. Returns
// a refusal or null.
const char* plan(Layer& layer, Index count, bool packs, int threads);

// One layer's operands. `panels` and `addends` start at a region's first filter.
struct Operands {
  Image x, z, out;
  Quant quant;
  Index first_channel;  // Of the layer, in `quant`.
  const Word *panels, *addends;
};

// Packs `count` filters, from `first_channel` of `quant` on. A panel's last step holds the sum of
// each filter's integers, or the least exponent of its bfloat16s. `memory` is a slot's workspace.
void pack(const Layer& layer, const Filters& w, Index count, const Quant& quant,
          Index first_channel, Word* panels, char* memory);

// Writes what is added to each filter's sums, up to a whole vector. `bias` is one row, or absent.
void make_addends(const Layer& layer, const View& bias, Index count, const Quant& quant,
                  const Word* panels, Word* addends);

// Copies the band under a region's windows, and returns the least exponent of its bfloat16s.
int stage(const Layer& layer, const Operands& operands, const Region& region, char* memory);

// Writes `count` pixels of one line from their sums, which it may change.
void finish(const Layer& layer, const Operands& operands, Index y, Index x, Index count,
            Index first_filter, Index filters, const Word* addends, Word* sums, Index pitch,
            char* memory);

void run(const Layer& layer, const Operands& operands, const Region& region, char* memory);

// What must be added to a byte of this type to give it the type T. Its top bit flips if not zero.
template <class T>
HC_INLINE int shift_to(DType dtype) {
  return std::is_signed_v<T> ? (dtype == DType::kUInt8 ? -128 : 0)
                             : (dtype == DType::kInt8 ? 128 : 0);
}

HC_INLINE Word input_zero(const Layer& layer, const Quant& quant) {
  return quant.input_zero() + shift_to<InputByte>(layer.x.pixels.dtype);
}

// The sum of each word's four bytes.
template <class T>
HC_INLINE Ints sum_bytes(Ints words) {
  using Pairs = Vector<std::conditional_t<std::is_signed_v<T>, std::int16_t, std::uint16_t>>;
  const Ints pairs = Ints((Pairs(Shorts(words) << 8) >> 8) + (Pairs(words) >> 8));
  return (Ints(UInts(pairs) << 16) >> 16) + (pairs >> 16);
}

// Tracks the least biased exponent of the bfloat16s that are not zero.
struct LeastExponent {
  Shorts least = ~Shorts{};

  HC_INLINE void see(Shorts bits) {
    const Shorts key = bits + bits - 1;  // Zeros wrap to the top.
    least = key < least ? key : least;
  }

  HC_INLINE int value() const {
    int found = 0xffff;
    for (int lane = 0; lane < 2 * kLanes; ++lane) found = min<int>(found, least[lane]);
    return (found + 1) >> 8;
  }
};

// Whether neither factor is subnormal, and every product is a multiple of the least normal float.
// No sum of such products is subnormal either.
HC_INLINE bool stays_normal(int x_exponent, int w_exponent) {
  return x_exponent && w_exponent && (x_exponent - 134) + (w_exponent - 134) >= -126;
}

}  // namespace heurcache::HC_ISA::narrow_types
