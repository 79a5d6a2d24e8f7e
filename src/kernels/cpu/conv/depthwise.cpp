// Convolutions whose groups fit in a vector, so that each lane of the result needs only lanes of
// the same vector of the input: depthwise ones lane by lane, and narrow groups by a shuffle.
#include "conv/cost.h"
#include "conv/epilogue.h"
#include "conv/staging.h"
#include "conv/weights.h"
#include "runtime/thread_pool.h"
#include "runtime/workspace.h"

namespace heurcache::HC_ISA {
namespace conv {
namespace {

// What a few neighbouring outputs of one row read, as a list of lines of input pixels. For the
// common widths and strides, a line is a row of the window, and each input is loaded once for all
// the taps that use it. Otherwise each tap has a line of its own.
struct Tile {
  const float* const* inputs;  // For each line, a pointer to each pixel.
  Index offset;                // Added to those pointers.
  Index lines;
  Index group_channels;
  const float* weights;  // As [line][tap][pass][padded_filters].
  Index padded_filters;
  Index vectors;
  Sink sink;
  Index bias_step;  // 1, or 0 if the bias is kNoBias.
  Index out_column, z_column;
  int columns;
  Index step;  // From pixel to pixel if no line has padding, or else 0.
  // If not 0, the address of the rows that the next tile is the first to read, and their distance.
  std::uintptr_t next, next_step;
};

HC_INLINE Floats permute(Floats value, Ints lanes) {
#if defined(__clang__)
  Floats result;
  for (int lane = 0; lane < kLanes; ++lane) result[lane] = value[lanes[lane]];
  return result;
#else
  return __builtin_shuffle(value, lanes);
#endif
}

template <int kColumns, int kTaps, int kStride, bool kEven = false>
HC_INLINE void slide(const Tile& t, Index channel, const float* weights, Index tap_stride,
                     Floats (&sums)[kColumns]) {
  constexpr int kSpan = (kColumns - 1) * kStride + kTaps;
  const float* const* inputs = t.inputs;
  const Index offset = t.offset + channel;
  for (Index line = 0; line < t.lines; ++line, inputs += kSpan) {
    Floats w[kTaps];
    HC_UNROLL
    for (int tap = 0; tap < kTaps; ++tap, weights += tap_stride) w[tap] = load(weights);
    const float* pixel = inputs[0] + offset;
    HC_UNROLL
    for (int i = 0; i < kSpan; ++i) {
      if (i) pixel = kEven ? pixel + t.step : inputs[i] + offset;
      if (kEven) asm("" : "+r"(pixel));  // Or the compiler keeps each distance in memory.
      Floats x = load(pixel);
      keep_in_register(x);
      HC_UNROLL
      for (int column = 0; column < kColumns; ++column) {
        const int tap = i - column * kStride;
        if (tap >= 0 && tap < kTaps) sums[column] = multiply_add(x, w[tap], sums[column]);
      }
    }
  }
}

// In pass m, lane i sums what input channel i gives to filter i ^ m, which is in the same group. So
// only the sums are shuffled, and not each input.
template <int kColumns, int kTaps, int kStride, bool kGrouped>
void convolve(const Tile& tile) {
  const Tile t = tile;
  const Index passes = kGrouped ? t.group_channels : 1, tap_stride = passes * t.padded_filters;
  for (Index c = 0; c < t.vectors * kLanes; c += kLanes) {
    Floats sums[kColumns] = {};
    // A tile reads across its pixels, which the processor's prefetcher cannot follow.
    for (int row = 0; t.next && row < kStride; ++row) {
      const std::uintptr_t part = t.next + row * t.next_step + c * kColumns * kStride * kFloatBytes;
      HC_UNROLL
      for (int i = 0; i < kColumns * kStride * kVectorBytes; i += 64)
        __builtin_prefetch(reinterpret_cast<const void*>(part + i));
    }
    // With three taps, loading the pointers would take longer than the arithmetic.
    if (kTaps == 3 && !kGrouped && t.step) {
      slide<kColumns, kTaps, kStride, true>(t, c, t.weights + c, tap_stride, sums);
    } else {
      slide<kColumns, kTaps, kStride>(t, c, t.weights + c, tap_stride, sums);
    }
    for (int pass = 1; pass < passes; ++pass) {
      Floats parts[kColumns] = {};
      slide<kColumns, kTaps, kStride>(t, c, t.weights + pass * t.padded_filters + c, tap_stride,
                                      parts);
      HC_UNROLL
      for (int column = 0; column < kColumns; ++column) {
        sums[column] += permute(parts[column], lane_numbers() ^ pass);
      }
    }
    const Floats bias = load(t.sink.bias + c * t.bias_step);
    HC_UNROLL
    for (int column = 0; column < kColumns; ++column) {
      if (column >= t.columns) break;
      Floats value = sums[column] + bias;
      if (t.sink.z) value += load(t.sink.z + column * t.z_column + c);
      store(t.sink.out + column * t.out_column + c, t.sink.activation.clamped(value));
    }
  }
  tile.sink.activation.bend(t.sink.out, t.vectors * kLanes, t.columns, t.out_column);
}

// One compiled version of the inner loop.
struct Variant {
  Index columns, taps, stride;
  bool grouped;
  void (*convolve)(const Tile&);

  Index span() const { return (columns - 1) * stride + taps; }
};

template <int kTaps, int kStride, bool kGrouped>
constexpr Variant variant() {
  // With seven taps, their weights, the sums and one input fill 15 of 16 registers.
  constexpr int kColumns = 7;
  return {kColumns, kTaps, kStride, kGrouped, convolve<kColumns, kTaps, kStride, kGrouped>};
}

constexpr Variant kSliding[] = {
    variant<3, 1, false>(), variant<3, 2, false>(), variant<5, 1, false>(), variant<5, 2, false>(),
    variant<7, 1, false>(), variant<7, 2, false>(), variant<3, 1, true>(),  variant<3, 2, true>()};
constexpr Variant kTapByTap[] = {variant<1, 1, false>(), variant<1, 1, true>()};

struct Depthwise {
  Conv conv;
  const Variant* variant;
  Index lines, padded_filters;
  bool staged, writes_in_place, prefetches;
  // An item of work is one image's band of rows, by a block of columns, by a chunk of channels.
  Index bands, block_columns, column_blocks, chunk_channels, chunks;
  Index zeros_at, weights_at, shared_floats;
  Index pointers_at, input_at, sums_at, slot_floats;

  Index items() const { return conv.batch * bands * column_blocks * chunks; }
  Index workspace() const { return (shared_floats + conv.threads * slot_floats) * kFloatBytes; }
};

// The input as the tiles read it: the image itself, or a staged window.
struct Source {
  const float* corner;
  Index top, left;  // Of the first output's window.
  Index height, width, row_stride, pixel_stride;
  const float* zeros;
};

void point_at_window(const Depthwise& g, const Source& source, Index top, Index left,
                     const float** pointers) {
  const Conv& c = g.conv;
  const bool sliding = g.variant->taps > 1;
  const Index span = g.variant->span(), step = sliding ? 1 : c.columns.stride;
  for (Index i = 0, row = top; i < c.rows.taps; ++i, row += c.rows.dilation) {
    const std::uint64_t width = row >= 0 && row < source.height ? source.width : 0;
    for (Index j = 0; j < (sliding ? 1 : c.columns.taps); ++j) {
      for (Index k = 0, x = left + j * c.columns.dilation; k < span; ++k, x += step) {
        *pointers++ = std::uint64_t(x) < width
                          ? source.corner + (row * source.row_stride + x * source.pixel_stride)
                          : source.zeros;
      }
    }
  }
}

void compute_patch(const Depthwise& g, const Operands& operands, const Patch& patch,
                   const float* weights, const float* zeros, float* local) {
  const Conv& c = g.conv;
  const Index width = round_up(patch.filters, kLanes), tile_columns = g.variant->columns;
  Source source{operands.x + c.x.at(patch.image, patch.filter, 0, 0),
                patch.row * c.rows.stride - c.rows.pad,
                patch.column * c.columns.stride - c.columns.pad,
                c.rows.in,
                c.columns.in,
                c.x.row,
                c.x.column,
                zeros};
  if (g.staged) {
    const Window window{patch.image,
                        patch.filter,
                        patch.filters,
                        source.top,
                        c.rows.span(patch.rows),
                        source.left,
                        c.columns.span(round_up(patch.columns, tile_columns))};
    float* staged = local + g.input_at;
    source = {staged, 0, 0, window.rows, window.columns, window.columns * width, width, zeros};
    stage(c, operands, window, staged, width, source.row_stride);
  }
  const float** pointers = reinterpret_cast<const float**>(local + g.pointers_at);
  float* sums = local + g.sums_at;
  Tile tile{pointers,
            0,
            g.lines,
            c.group_channels(),
            weights + patch.filter,
            g.padded_filters,
            width / kLanes,
            {},
            g.writes_in_place && c.has_bias,
            g.writes_in_place ? c.out.column : width,
            c.z.column,
            0,
            0,
            0,
            std::uintptr_t(source.row_stride * kFloatBytes)};
  // Tiles that read no padding reuse the same pointers, with an offset.
  bool reusable = false;
  Index pointed_at = 0;
  for (Index y = 0; y < patch.rows; ++y) {
    for (Index x = 0; x < patch.columns; x += tile_columns) {
      const Index top = source.top + y * c.rows.stride, left = source.left + x * c.columns.stride;
      const Index at = top * source.row_stride + left * source.pixel_stride;
      const bool inside = top >= 0 && top + c.rows.span(1) <= source.height && left >= 0 &&
                          left + c.columns.span(tile_columns) <= source.width;
      if (!(inside && reusable)) {
        point_at_window(g, source, top, left, pointers);
        pointed_at = at;
      }
      reusable = inside;
      tile.offset = at - pointed_at;
      tile.step = inside ? source.pixel_stride : 0;
      if (g.prefetches) {
        const Index rows = c.rows.span(1) - c.rows.stride, columns = c.columns.span(tile_columns);
        tile.next = reinterpret_cast<std::uintptr_t>(source.corner) +
                    (at + rows * source.row_stride + columns * source.pixel_stride) * kFloatBytes;
      }
      tile.columns = int(min(tile_columns, patch.columns - x));
      if (g.writes_in_place) {
        tile.sink = Sink::to_output(c, operands, patch.filter);
        tile.sink.out += c.out.at(patch.image, 0, patch.row + y, patch.column + x);
        if (c.has_z) tile.sink.z += c.z.at(patch.image, 0, patch.row + y, patch.column + x);
      } else {
        tile.sink = Sink::to_buffer(sums + (y * patch.columns + x) * width);
      }
      g.variant->convolve(tile);
    }
  }
  if (!g.writes_in_place) finish(c, operands, patch, sums, width, patch.columns * width);
}

void pack_weights(const Depthwise& g, const float* w, float* target) {
  gather_filters(g.conv, w, 0, g.conv.filters, g.padded_filters, target);
  const int members = int(g.conv.group_channels());
  if (members == 1) return;
  const Ints lanes = lane_numbers();
  for (Index tap = 0; tap < g.conv.taps(); ++tap, target += members * g.padded_filters) {
    for (Index f = 0; f < g.padded_filters; f += kLanes) {
      Floats by_channel[kLanes];
      for (int m = 0; m < members; ++m) by_channel[m] = load(target + m * g.padded_filters + f);
      for (int pass = 0; pass < members; ++pass) {
        Floats by_filter{};
        for (int m = 0; m < members; ++m) {
          by_filter = ((lanes ^ pass) & (members - 1)) == m ? by_channel[m] : by_filter;
        }
        store(target + pass * g.padded_filters + f, permute(by_filter, lanes ^ pass));
      }
    }
  }
}

int run(const void* state, void* const* pointers) {
  const Depthwise& g = *static_cast<const Depthwise*>(state);
  const Conv& c = g.conv;
  const Operands operands(c, pointers);
  const Workspace workspace(g.workspace());
  if (!workspace) return kOutOfMemory;
  float* shared = workspace.at<float>();
  fill_zero(shared + g.zeros_at, g.chunk_channels);
  if (!c.packed) pack_weights(g, operands.w, shared + g.weights_at);
  const float* weights = c.packed ? operands.w : shared + g.weights_at;
  parallel_for(c.threads, g.items(), [&](Index item, int slot) {
    const Index column = item % g.column_blocks * g.block_columns;
    const Share band(c.rows.out, g.bands, (item /= g.column_blocks) % g.bands);
    const Index filter = (item /= g.bands) % g.chunks * g.chunk_channels;
    const Patch patch{
        item / g.chunks, filter, min(g.chunk_channels, c.filters - filter),   band.begin,
        band.size,       column, min(g.block_columns, c.columns.out - column)};
    compute_patch(g, operands, patch, weights, shared + g.zeros_at,
                  shared + g.shared_floats + slot * g.slot_floats);
  });
  return kDone;
}

int pack(const void* state, void* const* pointers) {
  pack_weights(*static_cast<const Depthwise*>(state),
               static_cast<const float*>(pointers[kPackSource]),
               static_cast<float*>(pointers[kPackTarget]));
  return kDone;
}

const Variant* choose_variant(const Conv& c) {
  const bool grouped = c.group_channels() > 1;
  for (const Variant& f : kSliding) {
    if (f.taps == c.columns.taps && f.stride == c.columns.stride && f.grouped == grouped &&
        c.columns.dilation == 1) {
      return &f;
    }
  }
  return &kTapByTap[grouped];
}

void choose_blocks(Depthwise& g) {
  const Conv& c = g.conv;
  // Planes are transposed a few at a time; channels-last pixels are best read whole.
  g.chunk_channels = min<Index>(c.x.channel == 1 ? 1024 : 4 * kLanes, g.padded_filters);
  g.chunks = ceil_div(c.filters, g.chunk_channels);
  g.column_blocks = ceil_div(c.columns.out, 32 * g.variant->columns);
  g.block_columns = round_up(ceil_div(c.columns.out, g.column_blocks), g.variant->columns);
  g.column_blocks = ceil_div(c.columns.out, g.block_columns);
  const Index row_bytes = c.columns.span(g.block_columns) * g.chunk_channels * kFloatBytes;
  const Index fitting = cache_bytes() / 2 / row_bytes / c.rows.stride;
  // A staged band repeats its neighbours' edge rows, so it should not be too thin.
  const Index rows = max(fitting, g.staged ? 2 * c.rows.span(1) : 1);
  g.bands = g.staged || !g.writes_in_place ? ceil_div(c.rows.out, rows) : 1;
  if (c.threads > 1) {
    const Index others = c.batch * g.column_blocks * g.chunks;
    g.bands = min(max(g.bands, ceil_div(2 * c.threads, others)), c.rows.out);
  }
}

void lay_out_workspace(Depthwise& g, Index packed_floats) {
  const Conv& c = g.conv;
  const Index rows = ceil_div(c.rows.out, g.bands);
  const Index window = c.rows.span(rows) * c.columns.span(g.block_columns);
  Arena<float> shared, local;
  g.zeros_at = shared.take(g.chunk_channels);
  g.weights_at = shared.take(c.packed ? 0 : packed_floats);
  g.pointers_at = local.take(g.lines * g.variant->span() * Index{sizeof(void*)} / kFloatBytes);
  g.input_at = local.take(g.staged ? window * g.chunk_channels + kLanes : 0);
  g.sums_at = local.take(g.writes_in_place ? 0 : rows * g.block_columns * g.chunk_channels);
  g.shared_floats = shared.size;
  g.slot_floats = local.size;
}

double count_cycles(const Depthwise& g) {
  const Conv& c = g.conv;
  const Variant& f = *g.variant;
  const double tiles = double(c.batch * c.rows.out * ceil_div(c.columns.out, f.columns));
  const double vectors = double(g.padded_filters / kLanes);
  const double line = max(0.7 * double(f.columns * f.taps), 1.3 * double(f.span()));
  double cycles = tiles * vectors * (double(g.lines * c.group_channels()) * line + 15);
  cycles += tiles * double(g.chunks) * (30 + double(g.lines * f.span()));
  if (g.staged) {
    const double rows = double(g.bands * c.rows.span(ceil_div(c.rows.out, g.bands)));
    cycles += double(c.batch * c.columns.in) * rows * staging_cycles(c, c.channels);
  }
  cycles += double(c.pixels()) * vectors * c.activation.cycles();
  if (!g.writes_in_place) cycles += double(c.pixels()) * vectors * finishing_cycles(c);
  return cycles + (c.packed ? 0 : double(c.taps() * c.group_channels()) * vectors * kGatherCycles);
}

const char* plan_lanes(const ConvProblem& problem, const Options& options, NativeKernel& kernel,
                       bool grouped) {
  Depthwise& g = kernel.emplace<Depthwise>();
  Conv& c = g.conv;
  if (const char* refusal = describe(problem, options, c)) return refusal;
  const Index members = c.group_channels();
  if (!grouped && (members != 1 || c.filters != c.channels)) {
    return "needs one input and one output channel in each group";
  }
  if (grouped && (members == 1 || kLanes % members || c.filters != c.channels)) {
    return "needs groups with as many inputs as outputs, 2 or more, that divide a vector";
  }
  g.variant = choose_variant(c);
  g.lines = c.taps() / g.variant->taps;
  g.padded_filters = round_up(c.filters, kLanes);
  g.staged = c.x.channel != 1 || c.channels % kLanes;
  g.writes_in_place = can_write_in_place(c) && c.filters % kLanes == 0;
  const Index floats = (c.rows.in * c.columns.in + c.rows.out * c.columns.out) * c.channels;
  g.prefetches = !g.staged && g.variant->taps > 1 && c.x.column == c.channels &&
                 floats * kFloatBytes > 2 * processor().second_cache;
  const Index packed_floats = c.taps() * members * g.padded_filters;
  c.threads = useful_threads(double(c.pixels()) * double(packed_floats) / kLanes, c.threads,
                             kMultipliesPerThread);
  choose_blocks(g);
  lay_out_workspace(g, packed_floats);
  kernel.run = run;
  kernel.pack = pack;
  kernel.workspace = g.workspace();
  kernel.packed_bytes = packed_floats * kFloatBytes;
  kernel.estimate = estimate_seconds(count_cycles(g), c.threads, g.items());
  name_format(kernel, "lanes");
  return nullptr;
}

}  // namespace
}  // namespace conv

const char* plan_conv_depthwise(const ConvProblem& problem, const Options& options,
                                NativeKernel& kernel) {
  return conv::plan_lanes(problem, options, kernel, false);
}

const char* plan_conv_grouped(const ConvProblem& problem, const Options& options,
                              NativeKernel& kernel) {
  return conv::plan_lanes(problem, options, kernel, true);
}

}  // namespace heurcache::HC_ISA
