// 3x3 convolution of 8-bit integers by Winograd's F(2x2, 3x3): 16 products for every 36 of the
// direct sum. With the filter transform doubled, every coefficient is an integer, transformed
// values fit in 16 bits, and the result is exactly four times the direct sum.
#include "conv/int8/driver.h"
#include "micro/multiply_rows.h"

namespace heurcache::HC_ISA {
namespace {

using Word = std::int32_t;
using Shorts = Vector<std::int16_t>;

constexpr Index kWidth = kPanelOf<Word>;
constexpr Index kPoints = 16;
constexpr Index kBlockTiles = 30;
constexpr Index kColumns = max<Index>(32, kWidth);
constexpr Index kSumsPitch = kColumns + kLanes;
constexpr Index kPackChannels = 32;
// Four times the largest sum must fit in 32 bits.
constexpr Index kMaxChannels = INT32_MAX / (4 * 9 * 255 * 255);

struct State : IntegerConv {
  Index pitch;  // 16-bit values for one pixel of the band, or one point of a tile.
  Index words;  // In one sum.
  Index tiles_across;
  // A block is whole rows of tiles, or a part of one row. A band is one row of blocks.
  Index block_rows, block_columns, bands;
  Index part_columns, parts;
  Index wide_at, inputs_at, products_at, sums_at, spare_at;

  // The spare line keeps the points of a tile in different cache sets.
  Index input_plane() const { return block_rows * block_columns * pitch + 32; }
  Index product_plane() const { return block_rows * block_columns * kColumns + 16; }
  Index filter_plane() const { return round_up(p.w.shape[0], kWidth) * words; }
};

HC_INLINE void transform_filter(const Word* taps, Ints (&points)[kPoints]) {
  Ints rows[4][3];
  HC_UNROLL
  for (int x = 0; x < 3; ++x) {
    const Ints a = load(taps + x * kLanes), b = load(taps + (3 + x) * kLanes);
    const Ints c = load(taps + (6 + x) * kLanes);
    rows[0][x] = a + a, rows[1][x] = a + b + c, rows[2][x] = a - b + c, rows[3][x] = c + c;
  }
  HC_UNROLL
  for (int y = 0; y < 4; ++y) {
    const Ints a = rows[y][0], b = rows[y][1], c = rows[y][2];
    points[4 * y] = a + a, points[4 * y + 1] = a + b + c;
    points[4 * y + 2] = a - b + c, points[4 * y + 3] = c + c;
  }
}

// Packs filters as [point][panel][pair of channels].
void pack_all(const State& s, void* w, void* table, const Workspace& workspace, Word* packed) {
  const Index filters = s.p.w.shape[0], depth = s.p.w.shape[1], plane = s.filter_plane();
  const Quant quant{static_cast<const Word*>(table), filters};
  parallel_for(s.threads, round_up(filters, kWidth) / kLanes, [&](Index index, int slot) {
    Word* wide = workspace.at<Word>(slot * s.slot_bytes + s.wide_at);
    const Index filter = index * kLanes, count = min<Index>(kLanes, filters - filter);
    Word* target = packed + filter / kWidth * kWidth * s.words + filter % kWidth;
    for (Index c = 0; c < depth; c += kPackChannels) {
      const Index channels = min(kPackChannels, depth - c), valid = count > 0 ? channels : 0;
      if (valid) read_filters(s.p, w, quant, filter, count, c, channels, wide);
      __builtin_memset(wide + valid * 9 * kLanes, 0,
                       (round_up(channels, 2) - valid) * 9 * kVectorBytes);
      for (Index i = 0; i < channels; i += 2, target += kWidth) {
        Ints first[kPoints], second[kPoints];
        transform_filter(wide + i * 9 * kLanes, first);
        transform_filter(wide + (i + 1) * 9 * kLanes, second);
        for (Index point = 0; point < kPoints; ++point) {
          store(target + point * plane, pack_pairs(first[point], second[point]));
        }
      }
    }
  });
}

// Values past the last channel are stale, but are multiplied by zero weights or not at all.
void transform_input(const std::int16_t* corner, Index line, Index pitch, std::int16_t* points,
                     Index plane) {
  using Values = Vector<std::uint16_t>;
  for (Index c = 0; c < pitch; c += 2 * kLanes) {
    Values rows[4][4];
    HC_UNROLL
    for (int x = 0; x < 4; ++x) {
      const auto at = [&](int y)
                          HC_LAMBDA { return Values(load(corner + y * line + x * pitch + c)); };
      rows[0][x] = at(0) - at(2), rows[1][x] = at(1) + at(2);
      rows[2][x] = at(2) - at(1), rows[3][x] = at(1) - at(3);
    }
    HC_UNROLL
    for (int y = 0; y < 4; ++y) {
      std::int16_t* target = points + 4 * y * plane + c;
      store(target, Shorts(rows[y][0] - rows[y][2]));
      store(target + plane, Shorts(rows[y][1] + rows[y][2]));
      store(target + 2 * plane, Shorts(rows[y][2] - rows[y][1]));
      store(target + 3 * plane, Shorts(rows[y][1] - rows[y][3]));
    }
  }
}

// Writes the left column of a tile's results, and the right one if `both`.
void transform_output(const Word* points, Index plane, Index columns, Word* corner, Index line,
                      bool both) {
  for (Index j = 0; j < columns; j += kLanes) {
    UInts rows[2][4];
    HC_UNROLL
    for (int x = 0; x < 4; ++x) {
      const auto at = [&](int y)
                          HC_LAMBDA { return UInts(load(points + (4 * y + x) * plane + j)); };
      rows[0][x] = at(0) + at(1) + at(2), rows[1][x] = at(1) - at(2) - at(3);
    }
    HC_UNROLL
    for (int y = 0; y < 2; ++y) {
      Word* target = corner + y * line + j;
      store(target, Ints(rows[y][0] + rows[y][1] + rows[y][2]) >> 2);
      if (both) store(target + kSumsPitch, Ints(rows[y][1] - rows[y][2] - rows[y][3]) >> 2);
    }
  }
}

void multiply_points(const State& s, const std::int16_t* inputs, Index tiles, const Word* panels,
                     Index columns, Word* products) {
  const Runs runs{s.words};
  for (Index point = 0; point < kPoints; ++point) {
    for (Index i = 0, count; i < tiles; i += count) {
      count = next_tile_rows(tiles - i);
      const Word* rows[kTileRows];
      for (Index r = 0; r < count; ++r) {
        rows[r] = reinterpret_cast<const Word*>(inputs + (i + r) * s.pitch);
      }
      multiply_rows(rows, count, runs, panels, round_up(columns, kWidth / 2),
                    products + i * kColumns, kColumns, false);
    }
    inputs += s.input_plane(), panels += s.filter_plane(), products += s.product_plane();
  }
}

void run_item(const State& s, void* const* operands, const Word* packed, Index item, char* memory) {
  const ConvProblem& p = s.p;
  const Index part = item % s.parts, image = item / s.parts / s.bands, width = p.out.shape[3];
  const Index top = item / s.parts % s.bands * 2 * s.block_rows;
  const Index rows = min(2 * s.block_rows, p.out.shape[2] - top), down = ceil_div(rows, 2);
  const Band band{reinterpret_cast<std::int16_t*>(memory),
                  top,
                  2 * down + 2,
                  2 * s.tiles_across + 2,
                  0,
                  p.x.shape[1],
                  s.pitch};
  stage_band(p, operands, image, band, reinterpret_cast<Word*>(memory + s.wide_at));

  auto* inputs = reinterpret_cast<std::int16_t*>(memory + s.inputs_at);
  Word* products = reinterpret_cast<Word*>(memory + s.products_at);
  Word* results = reinterpret_cast<Word*>(memory + s.sums_at);
  const Index line = band.width * s.pitch, end = min(p.w.shape[0], (part + 1) * s.part_columns);
  for (Index left = 0; left < width; left += 2 * s.block_columns) {
    const Index span = min(2 * s.block_columns, width - left), across = ceil_div(span, 2);
    const auto for_tiles = [&](const auto& body) HC_LAMBDA {
      for (Index y = 0, tile = 0; y < 2 * down; y += 2) {
        for (Index x = 0; x < span; x += 2) body(tile++, y, x);
      }
    };
    for_tiles([&](Index tile, Index y, Index x) HC_LAMBDA {
      transform_input(band.values + y * line + (left + x) * s.pitch, line, s.pitch,
                      inputs + tile * s.pitch, s.input_plane());
    });
    for (Index j = part * s.part_columns; j < end; j += kColumns) {
      const Index columns = min(kColumns, end - j);
      multiply_points(s, inputs, down * across, packed + j * s.words, columns, products);
      for_tiles([&](Index tile, Index y, Index x) HC_LAMBDA {
        transform_output(products + tile * kColumns, s.product_plane(), columns,
                         results + (y * span + x) * kSumsPitch, span * kSumsPitch, x + 1 < span);
      });
      // Whole rows of pixels follow one another in the image too.
      const Index together = span == width ? rows : 1;
      for (Index y = 0; y < rows; y += together) {
        write_sums(p, operands, s.epilogue,
                   {results + y * span * kSumsPitch, reinterpret_cast<Word*>(memory + s.spare_at),
                    kSumsPitch, image, (top + y) * width + left, together * span, j, columns});
      }
    }
  }
}

}  // namespace

const char* plan_conv_int8_winograd(const ConvProblem& p, const Options& options,
                                    NativeKernel& kernel) {
  State& s = kernel.emplace<State>();
  if (const char* refusal = check_integer_conv(p, options, s.epilogue)) return refusal;
  if (p.w.shape[2] != 3 || p.w.shape[3] != 3 || p.groups > 1 || p.stride[0] * p.stride[1] > 1 ||
      p.dilation[0] * p.dilation[1] > 1) {
    return "needs a 3x3 kernel, one group, and a stride and a dilation of 1";
  }
  const Index channels = p.x.shape[1], filters = p.w.shape[0], images = p.x.shape[0];
  if (channels > kMaxChannels) return "with so many channels its sums could overflow";
  s.p = p;
  s.pitch = round_up(channels, 2 * kLanes), s.words = ceil_div(channels, 2);
  s.tiles_across = ceil_div(p.out.shape[3], 2);
  const Index tiles_down = ceil_div(p.out.shape[2], 2);
  s.block_columns = even_part(s.tiles_across, kBlockTiles, 1);
  s.block_rows = even_part(tiles_down, kBlockTiles / s.tiles_across, 1);
  s.bands = ceil_div(tiles_down, s.block_rows);
  kernel.packed_bytes = kPoints * s.filter_plane() * 4;
  s.weights_bytes = p.packed ? 0 : kernel.packed_bytes;

  const double tiles = double(tiles_down * s.tiles_across);
  double cycles = kPoints * tile_cycles<Word>(tiles_down * s.tiles_across, filters, s.words) * 1.1;
  cycles += tiles * (double(s.pitch / kLanes) * 12 + double(ceil_div(filters, kLanes)) * 16);
  cycles += tiles * double(channels + 4) * (4 + 4.0 / double(s.block_rows)) * image_cycles(p.x);
  cycles += tiles * double(filters + 4) * 4 * image_cycles(p.out);
  cycles = (cycles + 1500) * double(images) + double(s.weights_bytes) * 2.5 / kLanes;
  s.threads = useful_threads(cycles, options.threads);
  const Index items = images * s.bands;
  const bool uneven = items % s.threads && items < 6 * s.threads;
  s.part_columns = round_up(ceil_div(filters, uneven ? s.threads : 1), kWidth);
  s.parts = ceil_div(filters, s.part_columns);
  s.items = items * s.parts;
  s.threads = int(min<Index>(s.threads, s.items));

  const Index block_bytes = 4 * s.block_rows * s.block_columns * kSumsPitch * 4;
  Arena<char> arena{};
  arena.take((2 * s.block_rows + 2) * (2 * s.tiles_across + 2) * s.pitch * 2);
  s.wide_at = arena.take(max(kStageBytes, kPackChannels * 9 * kVectorBytes));
  s.inputs_at = arena.take(kPoints * s.input_plane() * 2);
  s.products_at = arena.take(kPoints * s.product_plane() * 4);
  s.sums_at = arena.take(block_bytes);
  s.spare_at = arena.take(kSumsPitch * 4 + (p.z.present() ? block_bytes : 0));
  s.slot_bytes = arena.size;

  set_functions<State, pack_all, run_item>(s, kernel);
  __builtin_snprintf(kernel.packed_format, sizeof kernel.packed_format,
                     "int8 Winograd panels of %d", int(kWidth));
  kernel.estimate = cycles / s.threads * kCycleSeconds;
  return nullptr;
}

}  // namespace heurcache::HC_ISA
