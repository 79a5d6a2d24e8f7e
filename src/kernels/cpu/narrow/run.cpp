// The loops over a region: bands, blocks of filters that stay in cache, and blocks of sums.
#include "narrow/layer.h"
#include "runtime/thread_pool.h"

namespace heurcache::HC_ISA::narrow_types {
namespace {

// Whether the panels' values still have zero points. Depthwise weights lose theirs when packed.
bool has_weight_zeros(const Layer& s, const Operands& operands, const Region& region) {
  if (!s.integer() || s.depthwise()) return false;
  const Index first = operands.first_channel + region.first_filter;
  const Word neutral = -shift_to<std::int8_t>(s.w.tap.dtype);
  Ints differences{};
  for (Index j = 0; j < region.filters; j += kLanes) {
    const Ints used = lane_numbers() < int(min<Index>(kLanes, region.filters - j));
    differences |= (operands.quant.weight_zeros(first + j) != neutral) & used;
  }
  return sum_lanes(differences);
}

// Each window's sum of inputs, less their zero point.
void sum_windows(const TileBlock& b, std::uint32_t zero, std::uint32_t* totals) {
  for (Index i = 0; i < b.rows; ++i) {
    const char* window = b.line + (b.x + i) / b.width * b.down + (b.x + i) % b.width * b.across;
    UInts total{};
    for (Index run = 0; run < b.runs; ++run) {
      const Word* words = reinterpret_cast<const Word*>(window + b.offsets[run]);
      for (Index k = 0; k < b.length; k += kLanes) {
        const Ints used = lane_numbers() < int(min<Index>(kLanes, b.length - k));
        total += UInts(sum_bytes<InputByte>(load(words + k) & used));
      }
    }
    totals[i] = sum_lanes(total) - zero * std::uint32_t(4 * b.runs * b.length);
  }
}

void settle_weight_zeros(const Layer& s, const TileBlock& b, const Quant& quant, Index channel,
                         const std::uint32_t* totals) {
  for (Index j = 0; j < b.columns; j += kLanes) {
    const UInts zeros(
        UInts(quant.weight_zeros(channel + j) + shift_to<std::int8_t>(s.w.tap.dtype)));
    Word* sums = b.sums + j;
    for (Index i = 0; i < b.rows; ++i, sums += b.pitch) {
      store(sums, Ints(UInts(load(sums)) - zeros * totals[i]));
    }
  }
}

void multiply(const NarrowTile& tile, const TileBlock& b, int x_exponent) {
  if (!tile.multiply_subnormals) return tile.multiply(b);
  TileBlock one = b;
  for (Index j = 0; j < b.columns; j += b.panel, one.panels += b.panel_words) {
    one.columns = min(b.panel, b.columns - j), one.sums = b.sums + j;
    const int w_exponent = one.panels[b.panel_words - b.panel];
    (stays_normal(x_exponent, w_exponent) ? tile.multiply : tile.multiply_subnormals)(one);
  }
}

// All of a block but its pixels and its filters.
TileBlock describe_band(const Layer& s, const Region& band, char* memory) {
  const Index line_pixels = s.line_pixels(band.columns), line = line_pixels * s.pixel_bytes;
  Index* offsets = reinterpret_cast<Index*>(memory + s.offsets_at);
  const Index per_row = s.runs / s.rows.taps;
  for (Index tap = 0; tap < s.rows.taps; ++tap) {
    const Index y = tap * s.rows.dilation;
    const Index start = (y % s.rows.stride * s.phase_lines(band.rows) + y / s.rows.stride) * line;
    for (Index i = 0; i < per_row; ++i) {
      offsets[tap * per_row + i] = start + i * s.columns.dilation * s.pixel_bytes;
    }
  }
  TileBlock b{};
  // For even distances, matrices also compute the windows that start in a line's right margin.
  b.width = s.tile->kind == NarrowTile::kMatrices ? line_pixels / s.columns.stride : band.columns;
  b.across = s.columns.stride * s.pixel_bytes, b.down = line;
  b.offsets = offsets, b.runs = s.runs, b.length = s.length, b.step = s.step;
  b.panel = s.tile->panel, b.panel_words = s.panel_words;
  b.sums = reinterpret_cast<Word*>(memory + s.sums_at), b.pitch = s.tile->columns + kLanes;
  return b;
}

void run_band(const Layer& s, const Operands& operands, const Region& band, bool weight_zeros,
              char* memory) {
  const NarrowTile& tile = *s.tile;
  TileBlock b = describe_band(s, band, memory);
  const char* input = memory + s.band_at;
  int x_exponent = 0;
  if (s.reads_in_place && !weight_zeros) {  // `sum_windows` reads past a window's end.
    input = static_cast<const char*>(operands.x.at(band.top, band.left, 0).data);
    b.across = s.x.pixels.row, b.down = s.x.down;
  } else {
    x_exponent = stage(s, operands, band, memory);
  }
  const Index pixels = (band.rows - 1) * b.width + band.columns;
  const auto adjoin = [&](const Image& image) { return image.down == b.width * image.pixels.row; };
  const bool one_line = band.rows == 1 || (b.width == band.columns && adjoin(s.out) && adjoin(s.z));
  const bool sums_are_results = s.writes_in_place && one_line && !weight_zeros;
  std::uint32_t totals[kMostBlockRows];
  for (Index first = 0; first < band.filters && !interrupted(); first += s.block_filters) {
    const Index end = min(band.filters, first + s.block_filters);
    for (Index i = 0; i < pixels; i += b.rows) {
      const Index y = i / b.width;
      b.x = i - y * b.width, b.rows = min(tile.rows, pixels - i);
      // A depthwise tile stays within a line, so a block ends with one if it can.
      if (s.depthwise() && b.x + b.rows > b.width) b.rows -= (b.x + b.rows) % b.width;
      b.line = input + y * b.down;
      if (weight_zeros) sum_windows(b, input_zero(s, operands.quant), totals);
      for (Index j = first; j < end; j += tile.columns) {
        const Index filter = band.first_filter + j;
        b.panels = operands.panels + s.packed_words(j), b.columns = min(tile.columns, end - j);
        if (s.depthwise()) b.line = input + y * b.down + filter * size_of(tile.input);
        if (sums_are_results && b.rows == tile.rows && b.columns % kLanes == 0) {
          TileBlock whole = b;
          const View out = operands.out.at(band.top + y, band.left + b.x, filter);
          whole.sums = static_cast<Word*>(out.data), whole.pitch = out.row;
          whole.initial = operands.addends + j;
          tile.multiply(whole);
          continue;
        }
        multiply(tile, b, x_exponent);
        if (weight_zeros) {
          settle_weight_zeros(s, b, operands.quant, operands.first_channel + filter, totals);
        }
        for (Index done = 0, line = y, x = b.x; done < b.rows; done += b.width - x, ++line, x = 0) {
          const Index count = one_line ? b.rows : min(b.rows - done, band.columns - x);
          if (count <= 0) continue;
          finish(s, operands, band.top + line, band.left + x, count, filter, b.columns,
                 operands.addends + j, b.sums + done * b.pitch, b.pitch, memory);
          if (one_line) break;
        }
      }
    }
  }
}

}  // namespace

void run(const Layer& s, const Operands& operands, const Region& region, char* memory) {
  const bool weight_zeros = has_weight_zeros(s, operands, region);
  if (s.tile->begin) s.tile->begin(s.step);
  Region band = region;
  for (Index y = 0; y < region.rows && !interrupted(); y += s.band_rows) {
    band.top = region.top + y, band.rows = min(s.band_rows, region.rows - y);
    for (Index x = 0; x < region.columns && !interrupted(); x += s.band_columns) {
      band.left = region.left + x, band.columns = min(s.band_columns, region.columns - x);
      run_band(s, operands, band, weight_zeros, memory);
    }
  }
  if (s.tile->end) s.tile->end();
}

}  // namespace heurcache::HC_ISA::narrow_types
