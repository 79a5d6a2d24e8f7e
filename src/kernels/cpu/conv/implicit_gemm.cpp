// Convolution as a product of pixels by filters, with no unfolded copy of the input.
//
// A pixel's window is a list of runs of adjacent floats, at offsets that are the same for every
// pixel. `first_layer` is the form for images of a few channels, whose runs would be too short to
// loop over: it lists every element.
#include "conv/cost.h"
#include "conv/epilogue.h"
#include "conv/staging.h"
#include "conv/weights.h"
#include "micro/register_tile.h"
#include "runtime/thread_pool.h"
#include "runtime/workspace.h"
#include "simd/strided.h"

namespace heurcache::HC_ISA {
namespace conv {
namespace {

constexpr Index kFirstLayerChannels = 4;
constexpr Index kMaxBlockPixels = 512;
// A deeper panel is taken in parts, so that one part, the next one and the input all stay in cache.
// It sets the order of a sum, so it follows the instruction set and not the cache's size.
constexpr Index kPartDepth = kDeepPanelBytes / 4 / (kPanel * kFloatBytes);
// Whether storing part of a vector costs no more than storing all of it.
constexpr bool kMasks = kLanes == 16;

struct Gemm {
  Conv conv;
  Index depth;             // Terms in one sum.
  Index runs, run_length;  // Their product is the depth.
  Index parts;             // Of the runs. With several, the sums gather in a buffer.
  Index group_panels, panels;
  // A block is some lines (rows of the output, counted through the batch) by some columns. An item
  // of work is a block by a part of the panels.
  Index line_blocks, column_blocks, panel_parts;
  bool staged, writes_in_place, packs_first, pixels_outermost;
  // With a large dilation most rows of a block's window are never read. Each row of the kernel then
  // gets its own staged band.
  Index bands;
  Index pixel_stride, row_stride, tap_row_stride;  // Of the input as the tiles read it.
  Index staged_pixels;                             // For one block.
  // Offsets in the workspace, which is the shared part and then one part for each slot.
  Index offsets_at, weights_at, shared_floats;
  Index input_at, sums_at, panel_at, slot_floats;

  Index panel_floats() const { return depth * kPanel; }
  Index items() const { return line_blocks * column_blocks * panel_parts; }
  Index workspace() const { return (shared_floats + conv.threads * slot_floats) * kFloatBytes; }
  Index first_filter(Index panel) const {
    return panel / group_panels * conv.group_filters() + panel % group_panels * kPanel;
  }
  Index filters_in(Index panel) const {
    return min(kPanel, conv.group_filters() - panel % group_panels * kPanel);
  }
};

struct Pixel {
  const float* input;
  Index out, z, sum;  // Offsets in the output, in `z` and in the buffer of sums.
};

struct Product {
  const Index* offsets;
  Index runs, run_length;
  Index channel;  // The group's first.
  const float* weights;
  Sink sink;
  int last_lanes;  // Of the panel's last vector.
  Index Pixel::* target;
  Index Pixel::* addend;
};

// Applies a curve to the results of some pixels, as many at a time as lie evenly apart.
void bend(const Product& product, const Pixel* pixels, Index count, Index filters) {
  for (Index first = 0, end; first < count; first = end) {
    const Index pitch = first + 1 < count ? pixels[first + 1].out - pixels[first].out : 0;
    for (end = first + 1; end < count && pixels[end].out - pixels[end - 1].out == pitch;) ++end;
    product.sink.activation.apply(product.sink.out + pixels[first].out, filters, end - first,
                                  pitch);
  }
}

// Computes `tiles` register tiles of consecutive pixels.
template <int kRows, int kVectors, bool kListed>
void multiply(const Product& product, const Pixel* pixels, Index tiles, Prefetcher& prefetcher) {
  Prefetcher ahead = prefetcher;
  for (; tiles > 0; --tiles, pixels += kRows) {
    const float* inputs[kRows];
    HC_UNROLL
    for (int row = 0; row < kRows; ++row) {
      inputs[row] = pixels[row].input + product.channel;
      // Prefetch where this pixel's results go, and its addends, while its sums are computed.
      HC_UNROLL
      for (int i = kVectors * kLanes - 1; i >= 0; i -= kLineFloats) {
        __builtin_prefetch(product.sink.out + pixels[row].*product.target + i, 1);
        if (product.sink.z) __builtin_prefetch(product.sink.z + pixels[row].*product.addend + i);
      }
    }
    RegisterTile<kRows, kVectors> tile;
    const float* weights = product.weights;
    const Index* run = product.offsets;
    const Index* const last_run = run + product.runs;
    if constexpr (kListed) {
      do {
        const Index i = *run;
        tile.add(weights, [&](int row) HC_LAMBDA { return inputs[row][i]; });
        weights += kPanel;
      } while (++run < last_run);
    } else {
      do {
        Index i = *run;
        const Index end = i + product.run_length;
        const auto step = [&]() HC_LAMBDA {
          tile.add(weights, [&](int row) HC_LAMBDA { return inputs[row][i]; });
          weights += kPanel;
          ++i;
        };
        if (product.run_length & 1) step();
        do {
          ahead.fetch();
          step();
          ahead.fetch();
          step();
        } while (i < end);
      } while (++run < last_run);
    }
    const Sink sink = product.sink;
    const Index Pixel::* target = product.target;
    const auto lanes = [&](int v) HC_LAMBDA {
      return kMasks && v + 1 == kVectors ? product.last_lanes : kLanes;
    };
    HC_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Floats bias = load_strided(sink.bias + v * kLanes, 1, lanes(v));
      HC_UNROLL
      for (int row = 0; row < kRows; ++row) tile.sums[row][v] += bias;
    }
    if (sink.z) {
      HC_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) {
        const int row = i / kVectors, v = i % kVectors;
        const float* z = sink.z + pixels[row].*product.addend;
        tile.sums[row][v] += load_strided(z + v * kLanes, 1, lanes(v));
      }
    }
    HC_UNROLL
    for (int row = 0; row < kRows; ++row) {
      float* out = sink.out + pixels[row].*target;
      HC_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        store_first(out + v * kLanes, sink.activation.clamped(tile.sums[row][v]), lanes(v));
      }
    }
    if (sink.activation.curved)
      bend(product, pixels, kRows, (kVectors - 1) * kLanes + product.last_lanes);
  }
  prefetcher = ahead;
}

using Multiply = void (*)(const Product&, const Pixel*, Index, Prefetcher&);

template <int kVectors, bool kListed>
constexpr Multiply kByRows[kTileRows] = {
    multiply<1, kVectors, kListed>, multiply<2, kVectors, kListed>, multiply<3, kVectors, kListed>,
    multiply<4, kVectors, kListed>, multiply<5, kVectors, kListed>, multiply<6, kVectors, kListed>};

template <int kVectors = kPanelVectors>
HC_INLINE const Multiply* by_rows_for(Index vectors, bool listed) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return by_rows_for<kVectors - 1>(vectors, listed);
  }
  return listed ? kByRows<kVectors, true> : kByRows<kVectors, false>;
}

void pack_panel(const Gemm& g, const float* w, Index panel, float* target) {
  gather_filters(g.conv, w, g.first_filter(panel), g.filters_in(panel), kPanel, target);
}

void pack_all(const Gemm& g, const float* w, float* target) {
  parallel_for(g.conv.threads, g.panels, [&](Index panel, int) {
    pack_panel(g, w, panel, target + panel * g.panel_floats());
  });
}

void list_runs(const Gemm& g, Index* offsets) {
  const Conv& c = g.conv;
  const Index channels = c.group_channels();
  for (Index run = 0; run < g.runs; ++run) {
    const Index element = run * g.run_length, tap = element / channels;
    offsets[run] = tap / c.columns.taps * g.tap_row_stride +
                   tap % c.columns.taps * c.columns.dilation * g.pixel_stride + element % channels;
  }
}

// One item of work.
class Block {
 public:
  Block(const Gemm& g, const Operands& operands, float* shared, float* local, Index block)
      : g_(g),
        operands_(operands),
        shared_(shared),
        local_(local),
        lines_(g.conv.batch * g.conv.rows.out, g.line_blocks, block / g.column_blocks),
        columns_(g.conv.columns.out, g.column_blocks, block % g.column_blocks),
        count_(lines_.size * columns_.size) {
    locate_pixels();
  }

  void compute(Share panels) const {
    // With few weights, finishing a few pixels at a time writes the output in its order in memory.
    const Index stretch = g_.pixels_outermost ? 8 * kTileRows : count_;
    for (Index first = 0; first < count_; first += stretch) {
      for (Index panel = panels.begin; panel < panels.begin + panels.size; ++panel) {
        if (panel > panels.begin && !g_.pixels_outermost && interrupted()) return;
        compute_panel(panel, pixels_ + first, min(stretch, count_ - first));
      }
    }
  }

 private:
  // Calls visit(image, row, rows) for each image that the block touches.
  template <class Visit>
  void for_each_image(const Visit& visit) const {
    const Index height = g_.conv.rows.out, end = lines_.begin + lines_.size;
    for (Index line = lines_.begin, rows; line < end; line += rows) {
      rows = min(height - line % height, end - line);
      visit(line / height, line % height, rows);
    }
  }

  void locate_pixels() {
    const Conv& c = g_.conv;
    Pixel* pixel = pixels_;
    float* staged = local_ + g_.input_at;
    for_each_image([&](Index image, Index row, Index rows) {
      Window window{image,
                    0,
                    c.channels,
                    row * c.rows.stride - c.rows.pad,
                    g_.bands > 1 ? (rows - 1) * c.rows.stride + 1 : c.rows.span(rows),
                    columns_.begin * c.columns.stride - c.columns.pad,
                    c.columns.span(columns_.size)};
      const float* corner = staged;
      if (g_.staged) {
        for (Index band = 0; band < g_.bands; ++band, window.row += c.rows.dilation) {
          stage(c, operands_, window, staged + band * g_.tap_row_stride, g_.pixel_stride,
                g_.row_stride);
        }
        staged += window.rows * g_.row_stride;
      } else {
        corner = operands_.x + c.x.at(image, 0, window.row, window.column);
      }
      for (Index y = 0; y < rows; ++y) {
        const float* input = corner + y * c.rows.stride * g_.row_stride;
        const Index out = c.out.at(image, 0, row + y, columns_.begin);
        const Index z = c.z.at(image, 0, row + y, columns_.begin);
        const Index step = c.columns.stride * g_.pixel_stride;
        for (Index x = 0; x < columns_.size; ++x, ++pixel) {
          *pixel = {input + x * step, out + x * c.out.column, z + x * c.z.column,
                    (pixel - pixels_) * kPanel};
        }
      }
    });
  }

  const float* weights_of(Index panel) const {
    if (g_.conv.packed) return operands_.w + panel * g_.panel_floats();
    if (g_.packs_first) return shared_ + g_.weights_at + panel * g_.panel_floats();
    pack_panel(g_, operands_.w, panel, local_ + g_.panel_at);
    return local_ + g_.panel_at;
  }

  void compute_panel(Index panel, const Pixel* pixels, Index count) const {
    const Conv& c = g_.conv;
    const Index filter = g_.first_filter(panel), filters = g_.filters_in(panel);
    const Index vectors = ceil_div(filters, kLanes);
    const bool buffered = !g_.writes_in_place || (filters % kLanes && !kMasks);
    const Multiply* by_rows = by_rows_for(vectors, g_.run_length == 1);
    float* sums = local_ + g_.sums_at;
    const float* weights = weights_of(panel);
    // Tiles of nearly equal height, since a very short one is bound by latency.
    const Index tiles = ceil_div(count, kTileRows), rows = count / tiles, taller = count % tiles;
    for (Index part = 0; part < g_.parts; ++part) {
      const Share runs(g_.runs, g_.parts, part);
      Product product{reinterpret_cast<const Index*>(shared_ + g_.offsets_at) + runs.begin,
                      runs.size,
                      g_.run_length,
                      panel / g_.group_panels * c.group_channels(),
                      weights + runs.begin * g_.run_length * kPanel,
                      buffered ? Sink::to_buffer(sums) : Sink::to_output(c, operands_, filter),
                      buffered ? kLanes : int(filters - (vectors - 1) * kLanes),
                      buffered ? &Pixel::sum : &Pixel::out,
                      buffered ? &Pixel::sum : &Pixel::z};
      if (part) product.sink.z = sums;
      Prefetcher prefetcher(tiles);
      prefetcher.start_at(product.weights, runs.size * g_.run_length * kPanel);
      if (taller) by_rows[rows](product, pixels, taller, prefetcher);
      by_rows[rows - 1](product, pixels + taller * (rows + 1), tiles - taller, prefetcher);
    }
    if (!buffered) return;
    for_each_image([&](Index image, Index row, Index height) {
      const Patch patch{image, filter, filters, row, height, columns_.begin, columns_.size};
      finish(c, operands_, patch, sums, kPanel, columns_.size * kPanel);
      sums += height * columns_.size * kPanel;
    });
  }

  const Gemm& g_;
  const Operands& operands_;
  float *shared_, *local_;
  Share lines_, columns_;
  Index count_;
  Pixel pixels_[kMaxBlockPixels];
};

int run(const void* state, void* const* pointers) {
  const Gemm& g = *static_cast<const Gemm*>(state);
  const Operands operands(g.conv, pointers);
  const Workspace workspace(g.workspace());
  if (!workspace) return kOutOfMemory;
  float* shared = workspace.at<float>();
  list_runs(g, reinterpret_cast<Index*>(shared + g.offsets_at));
  if (g.packs_first) pack_all(g, operands.w, shared + g.weights_at);
  parallel_for(g.conv.threads, g.items(), [&](Index item, int slot) {
    float* local = shared + g.shared_floats + slot * g.slot_floats;
    const Block block(g, operands, shared, local, item / g.panel_parts);
    block.compute(Share(g.panels, g.panel_parts, item % g.panel_parts));
  });
  return kDone;
}

int pack(const void* state, void* const* pointers) {
  pack_all(*static_cast<const Gemm*>(state), static_cast<const float*>(pointers[kPackSource]),
           static_cast<float*>(pointers[kPackTarget]));
  return kDone;
}

// A block's input should stay in cache while each panel is multiplied by it. But every block reads
// all the weights, so it must not be too small.
void choose_blocks(Gemm& g) {
  const Conv& c = g.conv;
  const Index lines = c.batch * c.rows.out;
  const Index pixel_bytes = c.channels * kFloatBytes * min(c.rows.stride, c.rows.taps) *
                            min(c.columns.stride, c.columns.taps);
  const Index pixels = min(max<Index>(cache_bytes() / 2 / pixel_bytes, 64), kMaxBlockPixels);
  g.column_blocks = ceil_div(c.columns.out, pixels);
  g.line_blocks = ceil_div(lines, pixels / ceil_div(c.columns.out, g.column_blocks));
  g.panel_parts = 1;
  if (c.threads == 1) return;
  // Threads split whichever is larger, so that each reads only the smaller one whole.
  const Index items = 4 * c.threads;
  if (g.panels * g.panel_floats() * kFloatBytes < c.pixels() * pixel_bytes) {
    const Index most = max(g.line_blocks, min(lines, c.pixels() / (4 * kTileRows)));
    g.line_blocks = min(most, round_up(max(g.line_blocks, items / g.column_blocks), c.threads));
  }
  const Index blocks = g.line_blocks * g.column_blocks;
  if (blocks < items && blocks % c.threads) g.panel_parts = min<Index>(g.panels, c.threads);
}

void lay_out_workspace(Gemm& g) {
  const Conv& c = g.conv;
  const Index lines = ceil_div(c.batch * c.rows.out, g.line_blocks);
  const Index columns = ceil_div(c.columns.out, g.column_blocks);
  // The pixels of a tile would otherwise all fall in one set of the first-level cache.
  const Index skew = c.channels * c.columns.stride % 512 == 0 ? kLineFloats : 0;
  g.pixel_stride = g.staged ? c.channels + skew : c.x.column;
  g.row_stride = g.staged ? c.columns.span(columns) * g.pixel_stride : c.x.row;
  const Index images = min(c.batch, ceil_div(lines - 1, c.rows.out) + 1);
  const Index band_rows = lines * c.rows.stride;
  const Index window_rows = band_rows + images * max<Index>(c.rows.span(1) - c.rows.stride, 0);
  g.bands = g.staged && c.rows.taps * band_rows < window_rows ? c.rows.taps : 1;
  // A band's last store may spill by a vector.
  g.tap_row_stride =
      g.bands > 1 ? band_rows * g.row_stride + kLanes : c.rows.dilation * g.row_stride;
  const Index rows = g.bands > 1 ? g.bands * band_rows : window_rows;
  g.staged_pixels = g.staged ? rows * c.columns.span(columns) : 0;
  Arena<float> shared, local;
  g.offsets_at = shared.take(g.depth * Index{sizeof(Index)} / kFloatBytes);
  g.weights_at = shared.take(g.packs_first ? g.panels * g.panel_floats() : 0);
  g.input_at = local.take(g.staged_pixels * g.pixel_stride + g.bands * kLanes);
  g.sums_at = local.take(lines * columns * kPanel);
  g.panel_at = local.take(c.packed || g.packs_first ? 0 : g.panel_floats());
  g.shared_floats = shared.size;
  g.slot_floats = local.size;
}

double count_cycles(const Gemm& g) {
  const Conv& c = g.conv;
  const double pixels = double(c.pixels());
  const double rows = min<double>(pixels, kTileRows), tiles = pixels / rows;
  const Index last = g.filters_in(g.group_panels - 1);
  const double step = step_cycles(rows * kPanelVectors) * double(g.group_panels - 1) +
                      step_cycles(rows * double(ceil_div(last, kLanes)));
  const double weight_vectors = double(g.panels) * double(g.depth) * kPanelVectors;
  double cycles = tiles * double(c.groups) * step * double(g.depth);
  cycles += tiles * double(g.panels) * (40 + (g.run_length > 1 ? 4.0 * double(g.runs) : 0));
  cycles = max(cycles, weight_cycles(c, weight_vectors * kVectorBytes));
  cycles +=
      double(g.line_blocks * g.column_blocks * g.staged_pixels) * staging_cycles(c, c.channels);
  const Index buffered = g.writes_in_place ? last % kLanes && !kMasks : g.group_panels;
  cycles += pixels * double(c.groups * buffered) * kPanelVectors * finishing_cycles(c);
  cycles += pixels * double(c.groups * ceil_div(c.group_filters(), kLanes)) * c.activation.cycles();
  return cycles + (c.packed ? 0 : weight_vectors * kGatherCycles);
}

const char* plan_gemm(const ConvProblem& problem, const Options& options, NativeKernel& kernel,
                      bool listed) {
  Gemm& g = kernel.emplace<Gemm>();
  Conv& c = g.conv;
  if (const char* refusal = describe(problem, options, c)) return refusal;
  if (listed && c.group_channels() > kFirstLayerChannels) {
    return "needs at most 4 input channels in a group";
  }
  g.depth = c.taps() * c.group_channels();
  g.group_panels = ceil_div(c.group_filters(), kPanel);
  g.panels = g.group_panels * c.groups;
  g.staged = c.scaled || c.x.channel != 1 || c.rows.reads_padding() || c.columns.reads_padding();
  const bool deep = !listed && g.panel_floats() * kFloatBytes > kDeepPanelBytes;
  g.writes_in_place = can_write_in_place(c) && !deep;
  c.threads = useful_threads(double(c.pixels()) * double(g.panels * g.depth), c.threads,
                             kMultipliesPerThread);
  choose_blocks(g);
  g.packs_first = !c.packed && g.line_blocks * g.column_blocks > 1;
  kernel.packed_bytes = g.panels * g.panel_floats() * kFloatBytes;
  g.pixels_outermost = g.writes_in_place && (kMasks || c.group_filters() % kLanes == 0) &&
                       kernel.packed_bytes <= cache_bytes() && (c.packed || g.packs_first);
  lay_out_workspace(g);
  const bool taps_adjoin = g.pixel_stride * c.columns.dilation == c.group_channels() && !deep;
  g.run_length = listed ? 1 : c.group_channels() * (taps_adjoin ? c.columns.taps : 1);
  while (deep && g.run_length > kPartDepth && g.run_length % 2 == 0) g.run_length /= 2;
  g.runs = g.depth / g.run_length;
  g.parts = deep ? min(ceil_div(g.depth, kPartDepth), g.runs) : 1;
  kernel.run = run;
  kernel.pack = pack;
  kernel.workspace = g.workspace();
  kernel.estimate = estimate_seconds(count_cycles(g), c.threads, g.items());
  name_format(kernel, "panels");
  return nullptr;
}

}  // namespace
}  // namespace conv

const char* plan_conv_implicit_gemm(const ConvProblem& problem, const Options& options,
                                    NativeKernel& kernel) {
  return conv::plan_gemm(problem, options, kernel, false);
}

const char* plan_conv_first_layer(const ConvProblem& problem, const Options& options,
                                  NativeKernel& kernel) {
  return conv::plan_gemm(problem, options, kernel, true);
}

}  // namespace heurcache::HC_ISA
