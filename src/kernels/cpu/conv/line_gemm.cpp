// Convolution as a product of pixels by filters, where the pixels of a line lie evenly apart: 1x1
// layers on channels-last input, and first layers on channels-first input. It needs no table of
// pixels, and a narrow panel gets a taller register tile, so short sums and few filters cost
// little.
#include "conv/cost.h"
#include "conv/epilogue.h"
#include "conv/staging.h"
#include "conv/weights.h"
#include "micro/register_tile.h"
#include "runtime/thread_pool.h"
#include "simd/sums.h"

namespace heurcache::HC_ISA {
namespace conv {
namespace {

constexpr Index kMaxPlanes = 4;
// Pixels in a block if the weights are few: whole tiles of every height.
constexpr Index kSmallBlock = 120;

constexpr int tile_rows(Index vectors) {
  return int(min<Index>(kTileRows * kPanelVectors / vectors, 10));
}

struct Line {
  const float* x;
  Index pixels, x_step, out_step, z_step;
  const Index* offsets;  // Of a window's elements; null if they adjoin.
  Index depth;
  const float* weights;
  Sink sink;
  int last_lanes;
  bool scattered;  // Whether the results are written out of order, and so need prefetching.
  // If not 0, the address of this panel's share of the next block's results, to fetch in order.
  std::uintptr_t next;
};

template <int kRows, int kVectors, bool kListed>
void multiply_tiles(Line& line, Prefetcher& prefetcher) {
  const auto lanes = [&](int v) HC_LAMBDA {
    return kLanes == 16 && v + 1 == kVectors ? line.last_lanes : kLanes;
  };
  const Index x_step = line.x_step;
  const float* const start = line.depth > kShortSum ? kNoBias : line.sink.bias;
  for (; line.pixels >= kRows; line.pixels -= kRows, line.x += kRows * x_step) {
    RegisterTile<kRows, kVectors> tile;
    HC_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Floats bias = load_strided(start + v * kLanes, 1, lanes(v));
      HC_UNROLL
      for (int row = 0; row < kRows; ++row) tile.sums[row][v] = bias;
    }
    if (!kListed && line.next) {
      HC_UNROLL
      for (int i = 0; i < kRows * kVectors * kVectorBytes; i += 64)
        __builtin_prefetch(reinterpret_cast<const void*>(line.next + i), 0, 2);
      line.next += kRows * kVectors * kVectorBytes;
    }
    for (int row = 0; line.scattered && row < kRows; ++row) {
      HC_UNROLL
      for (int i = kVectors * kLanes - 1; i >= 0; i -= kLineFloats) {
        __builtin_prefetch(line.sink.out + row * line.out_step + i, 1);
        if (line.sink.z) __builtin_prefetch(line.sink.z + row * line.z_step + i);
      }
    }
    const float *weights = line.weights, *const end = weights + line.depth * kVectors * kLanes;
    const float* input = line.x;
    const auto step = [&](const float* at) HC_LAMBDA {
      tile.add(weights, [&](int row) HC_LAMBDA { return at[row * x_step]; });
      weights += kVectors * kLanes;
    };
    if constexpr (kListed) {
      for (const Index* offset = line.offsets; weights < end; ++offset) step(input + *offset);
    } else if (kRows * kVectors >= 12 && kRows <= 8 && prefetcher.step) {
      Prefetcher ahead = prefetcher;
      do ahead.fetch(), step(input++);
      while (weights < end);
      prefetcher.address = ahead.address;
    } else {
      do step(input++);
      while (weights < end);
    }
    if (line.depth > kShortSum) {
      HC_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Floats bias = load_strided(line.sink.bias + v * kLanes, 1, lanes(v));
        HC_UNROLL
        for (int row = 0; row < kRows; ++row) tile.sums[row][v] += bias;
      }
    }
    if (const float* z = line.sink.z) {
      HC_UNROLL
      for (int row = 0; row < kRows; ++row, z += line.z_step) {
        HC_UNROLL
        for (int v = 0; v < kVectors; ++v)
          tile.sums[row][v] += load_strided(z + v * kLanes, 1, lanes(v));
      }
      line.sink.z = z;
    }
    if (const Activator activation = line.sink.activation; activation.floor == 0) {
      HC_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) {
        tile.sums[i / kVectors][i % kVectors] =
            activation.clamped(tile.sums[i / kVectors][i % kVectors]);
      }
    }
    float* out = line.sink.out;
    const Index out_step = line.out_step;
    const int last = lanes(kVectors - 1);
    HC_UNROLL
    for (int row = 0; row < kRows; ++row, out += out_step) {
      HC_UNROLL
      for (int v = 0; v + 1 < kVectors; ++v) store(out + v * kLanes, tile.sums[row][v]);
      store_first(out + (kVectors - 1) * kLanes, tile.sums[row][kVectors - 1], last);
    }
    line.sink.activation.bend(line.sink.out, (kVectors - 1) * kLanes + last, kRows, out_step);
    line.sink.out = out;
  }
}

template <bool kListed, int kVectors = kPanelVectors>
void multiply(Line& line, Index vectors, Prefetcher& prefetcher) {
  if constexpr (kVectors > 1) {
    if (vectors < kVectors) return multiply<kListed, kVectors - 1>(line, vectors, prefetcher);
  }
  multiply_tiles<tile_rows(kVectors), kVectors, kListed>(line, prefetcher);
  if (line.pixels >= 4) multiply_tiles<4, kVectors, kListed>(line, prefetcher);
  if (line.pixels >= 2) multiply_tiles<2, kVectors, kListed>(line, prefetcher);
  if (line.pixels) multiply_tiles<1, kVectors, kListed>(line, prefetcher);
}

struct Lines {
  Conv conv;  // With rows and images that adjoin merged into one line.
  bool planar;
  // A gate that only scales the channels is applied to the weights, if those are fewer.
  bool scales_weights;
  Index depth, vectors, panels;
  // An item of work is a block of one line, or a band of planar lines, by a part of the panels.
  Index block, blocks, band, bands, panel_parts;
  Index pitch, plane_floats;  // Of the staged input.
  Index offsets_at, weights_at, shared_floats, slot_floats;

  Index weight_floats() const { return depth * vectors * kLanes; }
  Index items() const { return conv.batch * bands * blocks * panel_parts; }
  Index workspace() const { return (shared_floats + conv.threads * slot_floats) * kFloatBytes; }
};

void pack_all(const Lines& g, const float* w, float* target) {
  parallel_for(g.conv.threads, g.panels, [&](Index panel, int) {
    const Share vectors(g.vectors, g.panels, panel);
    const Index first = vectors.begin * kLanes, width = vectors.size * kLanes;
    gather_filters(g.conv, w, first, min(width, g.conv.filters - first), width,
                   target + first * g.depth);
  });
}

void scale_weights(const Lines& g, const float* scale, const float* weights, float* target) {
  for (Index panel = 0; panel < g.panels; ++panel) {
    const Index width = Share(g.vectors, g.panels, panel).size * kLanes;
    for (Index c = 0; c < g.depth; ++c, weights += width, target += width) {
      for (Index i = 0; i < width; i += kLanes)
        store(target + i, load(weights + i) * scale[c * g.conv.scale.channel]);
    }
  }
}

void stage_planes(const Lines& g, const float* x, const Window& window, float* target) {
  const Conv& c = g.conv;
  const Index begin = min(max<Index>(-window.column, 0), window.columns);
  const Index end = max(min(c.columns.in - window.column, window.columns), begin);
  for (Index channel = 0; channel < c.channels; ++channel) {
    for (Index y = 0, row = window.row; y < window.rows; ++y, ++row) {
      float* line = target + channel * g.plane_floats + y * g.pitch;
      const Index count = row >= 0 && row < c.rows.in ? end - begin : 0;
      for (Index i = 0; i < begin; i += kLanes) store(line + i, Floats{});
      for_vectors(count, [&](Index i, int lanes) HC_LAMBDA {
        store(line + begin + i,
              load_strided(x + c.x.at(window.image, channel, row, window.column + begin) + i, 1,
                           lanes));
      });
      for (Index i = begin + count; i < window.columns; i += kLanes) store(line + i, Floats{});
    }
  }
}

void compute_item(const Lines& g, const Operands& operands, const float* weights,
                  const Index* offsets, Index item, float* local) {
  const Conv& c = g.conv;
  const Share panels(g.panels, g.panel_parts, item % g.panel_parts);
  const Index column = (item /= g.panel_parts) % g.blocks * g.block,
              pixels = min(g.block, c.columns.out - column);
  const Index top = (item /= g.blocks) % g.bands * g.band, rows = min(g.band, c.rows.out - top),
              image = item / g.bands;
  const Window window{image,
                      0,
                      c.channels,
                      top * c.rows.stride - c.rows.pad,
                      c.rows.span(rows),
                      column * c.columns.stride - c.columns.pad,
                      c.columns.span(pixels)};
  const bool staged = g.slot_floats;
  if (g.planar) {
    stage_planes(g, operands.x, window, local);
  } else if (staged) {
    stage(c, operands, window, local, g.pitch, pixels * g.pitch);
  }
  if (g.scales_weights) weights += image * g.weight_floats();
  const bool small = g.weight_floats() * kFloatBytes <= processor().first_cache / 2;
  // Short sums wait for their results' memory, if those cannot stay in the core's caches.
  const bool streams = small && !g.planar && !c.has_z && panels.size > 1 &&
                       c.out.column == c.filters &&
                       c.pixels() * c.filters * kFloatBytes > processor().second_cache;
  for (Index y = 0; y < rows; ++y) {
    for (Index panel = panels.begin; panel < panels.begin + panels.size; ++panel) {
      if (!small && interrupted()) return;
      const Share vectors(g.vectors, g.panels, panel);
      const Index filter = vectors.begin * kLanes;
      Line line{
          staged ? local + y * c.rows.stride * g.pitch : operands.x + c.x.at(image, 0, top, column),
          pixels,
          g.planar ? c.columns.stride
          : staged ? g.pitch
                   : c.x.column,
          c.out.column,
          c.z.column,
          offsets,
          g.depth,
          weights + filter * g.depth,
          Sink::to_output(c, operands, filter),
          lanes_left(c.filters - filter - (vectors.size - 1) * kLanes),
          panels.size > 1 && !streams,
          0};
      line.sink.out += c.out.at(image, 0, top + y, column);
      if (line.sink.z) line.sink.z += c.z.at(image, 0, top + y, column);
      if (streams) {
        line.next = reinterpret_cast<std::uintptr_t>(line.sink.out - filter) +
                    pixels * (c.filters + filter) * kFloatBytes;
      }
      Prefetcher prefetcher(max<Index>(pixels / tile_rows(vectors.size), 1));
      prefetcher.start_at(line.weights, vectors.size * kLanes * g.depth);
      if (small || panel + 1 == g.panels) prefetcher.step = 0;
      (g.planar ? multiply<true> : multiply<false>)(line, vectors.size, prefetcher);
    }
  }
}

int run(const void* state, void* const* pointers) {
  const Lines& g = *static_cast<const Lines*>(state);
  const Conv& c = g.conv;
  const Operands operands(c, pointers);
  const Workspace workspace(g.workspace());
  if (!workspace) return kOutOfMemory;
  float *shared = workspace.at<float>(), *own_weights = shared + g.weights_at;
  Index* offsets = reinterpret_cast<Index*>(shared + g.offsets_at);
  for (Index i = 0; g.planar && i < g.depth; ++i) {
    const Index tap = i / c.channels;
    offsets[i] = i % c.channels * g.plane_floats +
                 tap / c.columns.taps * c.rows.dilation * g.pitch +
                 tap % c.columns.taps * c.columns.dilation;
  }
  if (!c.packed) pack_all(g, operands.w, own_weights);
  const float* weights = c.packed ? operands.w : own_weights;
  // The first image comes last, since its weights may replace the plain ones.
  for (Index image = g.scales_weights ? c.batch : 0; image-- > 0;) {
    scale_weights(g, operands.scale + image * c.scale.image, weights,
                  own_weights + image * g.weight_floats());
  }
  if (g.scales_weights) weights = own_weights;
  parallel_for(c.threads, g.items(), [&](Index item, int slot) {
    compute_item(g, operands, weights, offsets, item,
                 shared + g.shared_floats + slot * g.slot_floats);
  });
  return kDone;
}

int pack(const void* state, void* const* pointers) {
  pack_all(*static_cast<const Lines*>(state), static_cast<const float*>(pointers[kPackSource]),
           static_cast<float*>(pointers[kPackTarget]));
  return kDone;
}

// Makes one line of `count` lines that lie `apart`, if they adjoin in every operand.
void merge_lines(Conv& c, Index& count, Index Strides::* apart) {
  for (const Strides* s : {&c.x, &c.z, &c.out}) {
    if (c.columns.out > 1 && s->*apart != c.columns.out * s->column) return;
  }
  for (Strides* s : {&c.x, &c.z, &c.out}) s->column = c.columns.out > 1 ? s->column : s->*apart;
  c.columns.in = c.columns.out *= count;
  count = 1;
}

// Every block reads all the weights, so many weights want large blocks. Threads share the pixels
// unless the weights are the larger operand.
void choose_blocks(Lines& g) {
  const Conv& c = g.conv;
  const bool small = g.weight_floats() * kFloatBytes <= processor().first_cache / 2;
  const Index fitting =
      max(cache_bytes() / 2 / kFloatBytes / (g.depth + c.filters / 4), kSmallBlock / 2);
  g.band = g.planar ? min<Index>(c.rows.out, 4) : 1;
  g.bands = ceil_div(c.rows.out, g.band);
  g.blocks = ceil_div(c.columns.out, small || g.planar ? kSmallBlock : fitting);
  g.panel_parts = 1;
  const Index lines = c.batch * g.bands;
  if (lines * g.blocks % c.threads && lines * g.blocks < 8 * c.threads) {
    const bool by_panels = c.filters > c.pixels() && g.panels >= c.threads;
    (by_panels ? g.panel_parts : g.blocks) = by_panels ? c.threads : round_up(g.blocks, c.threads);
  }
  g.block =
      min(round_up(ceil_div(c.columns.out, g.blocks), tile_rows(ceil_div(g.vectors, g.panels))),
          c.columns.out);
  g.blocks = ceil_div(c.columns.out, g.block);
}

double count_cycles(const Lines& g) {
  const Conv& c = g.conv;
  const double rows = double(min<Index>(g.block, tile_rows(ceil_div(g.vectors, g.panels))));
  const double width = double(g.vectors) / double(g.panels);
  const double step = max(step_cycles(rows * width), 0.5 * (rows + width));
  const double tile = double(g.depth) * step + rows * width * (1 + c.activation.cycles()) + 10;
  const double bytes = double(g.weight_floats() * kFloatBytes);
  // Each block ends in shorter tiles, and reads the weights again.
  const double blocks = double(c.batch * c.rows.out * g.blocks);
  const double ends = c.columns.out % Index(rows) ? blocks * double(g.panels * g.depth) * 2 : 0;
  const double passes = bytes > double(cache_bytes()) ? blocks : 1;
  double cycles =
      max(double(c.pixels() * g.panels) / rows * tile + ends, passes * weight_cycles(c, bytes));
  if (bytes > double(g.panels * kDeepPanelBytes)) cycles *= 1.2;
  cycles += double(g.items() * g.slot_floats) * 2 / kLanes;
  return cycles + bytes / kVectorBytes *
                      (kGatherCycles * !c.packed + 2.0 * double(c.batch * g.scales_weights));
}

const char* plan_lines(const ConvProblem& problem, const Options& options, NativeKernel& kernel) {
  Lines& g = kernel.emplace<Lines>();
  Conv& c = g.conv;
  if (const char* refusal = describe(problem, options, c)) return refusal;
  const bool pointwise =
      c.taps() == 1 && c.x.channel == 1 && !c.rows.reads_padding() && !c.columns.reads_padding();
  g.planar = !pointwise && c.channels <= kMaxPlanes && c.x.column == 1 && !c.scaled &&
             max(c.rows.span(2), c.columns.span(2)) <= 64;
  if (c.groups > 1 || !(pointwise || g.planar)) {
    return "needs one group, and a 1x1 kernel on channels-last input or a small one on up to 4 "
           "planes";
  }
  if (!can_write_in_place(c) || (kLanes < 16 && c.filters % kLanes))
    return "needs channels-last results in whole vectors";
  if (pointwise) merge_lines(c, c.rows.out, &Strides::row), c.rows.in = c.rows.out;
  if (pointwise && c.rows.out == 1 && !c.scaled) merge_lines(c, c.batch, &Strides::image);
  g.depth = c.taps() * c.channels;
  g.vectors = ceil_div(c.filters, kLanes);
  g.panels = ceil_div(g.vectors, kPanelVectors);
  g.scales_weights = c.scaled && !c.has_shift && c.before.kind == Activation::kNone &&
                     c.filters < c.rows.out * c.columns.out;
  c.threads = useful_threads(double(c.pixels() + 16) * double(g.vectors * (g.depth + 8)), c.threads,
                             kMultipliesPerThread);
  choose_blocks(g);
  g.pitch = (round_up(g.planar ? c.columns.span(g.block) + kLanes : c.channels, kLineFloats)) |
            kLineFloats;
  g.plane_floats = c.rows.span(g.band) * g.pitch;
  g.slot_floats = g.planar                        ? c.channels * g.plane_floats
                  : c.scaled && !g.scales_weights ? g.block * g.pitch
                                                  : 0;
  Arena<float> shared;
  g.offsets_at = shared.take(g.planar * g.depth * Index{sizeof(Index)} / kFloatBytes);
  g.weights_at = shared.take(g.weight_floats() * (g.scales_weights ? c.batch : !c.packed));
  g.shared_floats = shared.size;
  kernel.run = run;
  kernel.pack = pack;
  kernel.workspace = g.workspace();
  kernel.packed_bytes = g.weight_floats() * kFloatBytes;
  kernel.estimate = estimate_seconds(count_cycles(g), c.threads, g.items());
  name_format(kernel, "even panels");
  return nullptr;
}

}  // namespace
}  // namespace conv

const char* plan_conv_line_gemm(const ConvProblem& problem, const Options& options,
                                NativeKernel& kernel) {
  return conv::plan_lines(problem, options, kernel);
}

}  // namespace heurcache::HC_ISA
