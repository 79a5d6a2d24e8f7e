// Convolution of 8-bit integers by direct sums. A band of the input is widened to 16 bits once.
// Register tiles then read each pixel's window from it in place; in a depthwise layer, vectors run
// along the channels instead.
#include "conv/int8/driver.h"
#include "micro/multiply_rows.h"

namespace heurcache::HC_ISA {
namespace {

using Word = std::int32_t;

constexpr Index kWidth = kPanelOf<Word>;
constexpr Index kBlockPixels = 72;
constexpr Index kPackChannels = 32;

struct State : IntegerConv {
  bool depthwise;
  Index groups, channels, filters;  // Of one group; a depthwise problem counts as a single group.
  Index pitch, padded_width;
  Index words;  // In one sum.
  Index band_rows, bands;
  Index columns, part_columns, parts;  // Filters in a block, and in an item.
  Index wide_at, sums_at, spare_at;
};
static_assert(sizeof(State) <= kIntegerStateBytes);

// Packs kLanes filters as [tap][pair of channels], or as [tap] for depthwise filters.
void pack_filters(const State& s, void* w, const Quant& quant, Index index, Word* wide,
                  Word* packed) {
  const Index taps = s.p.w.shape[2] * s.p.w.shape[3], padded = round_up(s.filters, kWidth);
  const Index group = index * kLanes / padded, filter = index * kLanes % padded;
  const Index count = min<Index>(kLanes, s.filters - filter), first = group * s.filters + filter;
  Word* target = packed + (group * padded + filter / kWidth * kWidth) * s.words + filter % kWidth;
  if (count <= 0) {
    for (Index i = 0; i < s.words; ++i) store(target + i * kWidth, Ints{});
    return;
  }
  const Index depth = s.p.w.shape[1], pairs = ceil_div(depth, 2);
  for (Index c = 0; c < depth; c += kPackChannels) {
    const Index channels = min(kPackChannels, depth - c);
    read_filters(s.p, w, quant, first, count, c, channels, wide);
    for (Index tap = 0; tap < taps; ++tap) {
      for (Index i = 0; i < channels; i += 2) {
        const Word* source = wide + (i * taps + tap) * kLanes;
        const Ints second = i + 1 < channels ? load(source + taps * kLanes) : Ints{};
        store(target + (tap * pairs + (c + i) / 2) * kWidth,
              s.depthwise ? load(source) : pack_pairs(load(source), second));
      }
    }
  }
}

void pack_all(const State& s, void* w, void* table, const Workspace& workspace, Word* packed) {
  const Quant quant{static_cast<const Word*>(table), s.p.out.shape[1]};
  const Index vectors = s.groups * round_up(s.filters, kWidth) / kLanes;
  parallel_for(s.threads, vectors, [&](Index index, int slot) {
    pack_filters(s, w, quant, index, workspace.at<Word>(slot * s.slot_bytes + s.wide_at), packed);
  });
}

// The depthwise loop. Here `runs` counts 16-bit values. Rows past the last repeat the first, and
// their sums are not used.
void multiply_channels(const std::int16_t* const* rows, const Runs& runs, const Word* panels,
                       Index columns, Word* sums, Index pitch) {
  for (Index j = 0; j < columns; j += kLanes) {
    const Word* weights = panels + j / kWidth * kWidth * runs.outer * runs.inner + j % kWidth;
    UInts totals[kTileRows] = {};
    for (Index y = 0; y < runs.outer; ++y) {
      for (Index x = 0; x < runs.inner; ++x, weights += kWidth) {
        const Index at = y * runs.outer_step + x * runs.inner_step + j;
        HC_UNROLL
        for (int r = 0; r < kTileRows; ++r) {
          totals[r] += UInts(extend(rows[r] + at)) * UInts(load(weights));
        }
      }
    }
    HC_UNROLL
    for (int r = 0; r < kTileRows; ++r) store(sums + r * pitch + j, Ints(totals[r]));
  }
}

Runs window_runs(const State& s) {
  const ConvProblem& p = s.p;
  const Index pixel = s.depthwise ? s.pitch : s.pitch / 2;
  const Index down = p.dilation[0] * s.padded_width * pixel, across = p.dilation[1] * pixel;
  if (s.depthwise || p.dilation[1] > 1) return {pixel, p.w.shape[2], down, p.w.shape[3], across};
  return {p.w.shape[3] * pixel, p.w.shape[2], down};
}

// `first` counts pixels from the start of the band's first row of results.
void sum_block(const State& s, const Band& band, Index first, const Word* panels,
               const Sums& sums) {
  const Index width = s.p.out.shape[3];
  const Index across = s.p.stride[1] * s.pitch, down = s.p.stride[0] * s.padded_width * s.pitch;
  const Runs runs = window_runs(s);
  Index y = first / width, x = first % width;
  for (Index i = 0, count; i < sums.pixels; i += count) {
    count = s.depthwise ? min<Index>(kTileRows, sums.pixels - i) : next_tile_rows(sums.pixels - i);
    const std::int16_t* values[kTileRows];
    const Word* words[kTileRows];
    for (Index r = 0; r < kTileRows; ++r) {
      values[r] = r < count ? band.values + y * down + x * across : values[0];
      words[r] = reinterpret_cast<const Word*>(values[r]);
      if (r < count && ++x == width) x = 0, ++y;
    }
    Word* target = sums.values + i * sums.pitch;
    if (s.depthwise) {
      multiply_channels(values, runs, panels, sums.channels, target, sums.pitch);
    } else {
      const Index columns = round_up(sums.channels, kWidth / 2);
      multiply_rows(words, count, runs, panels, columns, target, sums.pitch, false);
    }
  }
}

Index input_rows(const ConvProblem& p, Index rows) {
  return (rows - 1) * p.stride[0] + (p.w.shape[2] - 1) * p.dilation[0] + 1;
}

void run_item(const State& s, void* const* operands, const Word* packed, Index item, char* memory) {
  const ConvProblem& p = s.p;
  const Index part = item % s.parts, group = item / s.parts % s.groups;
  const Index top = item / (s.parts * s.groups) % s.bands * s.band_rows;
  const Index image = item / (s.parts * s.groups * s.bands);
  const Index rows = min(s.band_rows, p.out.shape[2] - top), width = p.out.shape[3];
  const Band band{reinterpret_cast<std::int16_t*>(memory),
                  top * p.stride[0],
                  input_rows(p, rows),
                  s.padded_width,
                  group * s.channels,
                  s.channels,
                  s.pitch};
  stage_band(p, operands, image, band, reinterpret_cast<Word*>(memory + s.wide_at));

  Sums sums{reinterpret_cast<Word*>(memory + s.sums_at),
            reinterpret_cast<Word*>(memory + s.spare_at), s.columns + kLanes, image};
  const Index pixels = rows * width, block = even_part(pixels, kBlockPixels, kTileRows);
  const Index end = min(s.filters, (part + 1) * s.part_columns);
  for (Index j = part * s.part_columns; j < end && !interrupted(); j += s.columns) {
    const Word* panels = packed + (group * round_up(s.filters, kWidth) + j) * s.words;
    sums.first_channel = group * s.filters + j, sums.channels = min(s.columns, end - j);
    Band source = band;
    if (s.depthwise) source.values += j;
    for (Index i = 0; i < pixels; i += block) {
      sums.first_pixel = top * width + i, sums.pixels = min(block, pixels - i);
      sum_block(s, source, i, panels, sums);
      write_sums(p, operands, s.epilogue, sums);
    }
  }
}

// A stride over a kernel of one tap only skips pixels, so they need not be widened.
void drop_skipped_pixels(ConvProblem& p) {
  for (int axis = 0; axis < 2; ++axis) {
    if (p.w.shape[2 + axis] > 1 || p.pad_before[axis] || p.pad_after[axis]) continue;
    p.x.shape[2 + axis] = p.out.shape[2 + axis];
    p.x.strides[2 + axis] *= p.stride[axis];
    p.stride[axis] = 1;
  }
}

// Threads share images and groups, then whichever is larger: the input's rows or the filters.
void split_work(State& s) {
  const ConvProblem& p = s.p;
  const Index height = p.out.shape[2], row_bytes = s.padded_width * s.pitch * 2;
  // A band and a block of filters share the second-level cache.
  const Index band_bytes = cache_bytes() * 7 / 8, filter_bytes = cache_bytes() / 2;
  const Index fitting = (band_bytes / row_bytes - input_rows(p, 1)) / p.stride[0] + 1;
  // Every band reads all the filters, so it must not have too few pixels.
  const Index rows = max(fitting, ceil_div(48, p.out.shape[3]));
  const Index planes = p.x.shape[0] * s.groups;
  s.bands = ceil_div(height, rows), s.parts = 1;
  const Index items = planes * s.bands;
  if (items % s.threads && items < 6 * s.threads) {
    if (s.depthwise || height * p.out.shape[3] > s.filters) {
      s.bands = min(height, round_up(s.bands, s.threads));
    } else {
      s.parts = s.threads;
    }
  }
  s.band_rows = ceil_div(height, s.bands), s.bands = ceil_div(height, s.band_rows);
  s.part_columns = round_up(ceil_div(s.filters, s.parts), kWidth);
  s.parts = ceil_div(s.filters, s.part_columns);
  s.columns = even_part(s.part_columns, min<Index>(filter_bytes / (s.words * 4), 64), kWidth);
  s.items = planes * s.bands * s.parts;
  s.threads = int(min<Index>(s.threads, s.items));
}

}  // namespace

const char* plan_widened_bytes(const ConvProblem& problem, const Options& options,
                               NativeKernel& kernel) {
  State& s = kernel.emplace<State>();
  if (const char* refusal = check_integer_conv(problem, options, s.epilogue)) return refusal;
  ConvProblem& p = s.p = problem;
  drop_skipped_pixels(p);
  const Index taps = p.w.shape[2] * p.w.shape[3];
  s.depthwise = p.groups > 1 && p.w.shape[1] == 1 && p.w.shape[0] == p.groups;
  s.groups = s.depthwise ? 1 : p.groups;
  s.channels = p.x.shape[1] / s.groups, s.filters = p.w.shape[0] / s.groups;
  s.pitch = round_up(s.channels, 2);
  s.padded_width = p.pad_before[1] + p.x.shape[3] + p.pad_after[1];
  s.words = s.depthwise ? taps : taps * s.pitch / 2;
  kernel.packed_bytes = s.groups * round_up(s.filters, kWidth) * s.words * 4;
  s.weights_bytes = p.packed ? 0 : kernel.packed_bytes;

  const Index pixels = p.out.shape[2] * p.out.shape[3], planes = p.x.shape[0] * s.groups;
  const double inputs = double(p.x.shape[2] * p.x.shape[3]) * double(s.channels + 4);
  double cycles = tile_cycles<Word>(pixels, s.filters, s.words) * (s.depthwise ? 2 : 1);
  cycles += inputs * image_cycles(p.x) + double(pixels * (s.filters + 4)) * image_cycles(p.out);
  cycles = (cycles + 600) * double(planes) + double(s.weights_bytes) * 3 / kLanes;
  s.threads = useful_threads(cycles, options.threads);
  split_work(s);

  const Index block_bytes = kBlockPixels * (s.columns + kLanes) * 4;
  Arena<char> arena{};
  arena.take(input_rows(p, s.band_rows) * s.padded_width * s.pitch * 2 + kVectorBytes);
  s.wide_at = arena.take(max(kStageBytes, min(kPackChannels, p.w.shape[1]) * taps * kVectorBytes));
  s.sums_at = arena.take(block_bytes);
  s.spare_at = arena.take((s.columns + kLanes) * 4 + (p.z.present() ? block_bytes : 0));
  s.slot_bytes = arena.size;

  set_functions<State, pack_all, run_item>(s, kernel);
  __builtin_snprintf(kernel.packed_format, sizeof kernel.packed_format,
                     "int8 panels of %d, %lld groups", int(kWidth),
                     static_cast<long long>(p.groups));
  kernel.estimate = cycles / s.threads * kCycleSeconds;
  return nullptr;
}

}  // namespace heurcache::HC_ISA
