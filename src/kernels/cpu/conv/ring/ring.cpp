// Plans and runs the kernels of ring.h.
#include "conv/ring/ring.h"

#include "conv/cost.h"
#include "conv/staging.h"
#include "conv/weights.h"
#include "runtime/thread_pool.h"

namespace heurcache::HC_ISA {
namespace conv {
namespace {

struct Ring {
  Conv conv;
  Conv expand;  // If `expands`, the layer before. The packed weights are then its own.
  bool expands;
  SlideRow slide;
  // An item of work is one image's band of rows, by a strip of columns, by a chunk.
  Index bands, strips, strip_columns, chunks;
  Index row_floats;
  Index ring_at, taps_at, panel_at, slot_floats;

  const Conv& first() const { return expands ? expand : conv; }
  Index packed_floats() const { return first().taps() * first().group_channels() * kChunk; }
  Index items() const { return conv.batch * bands * strips * chunks; }
  Index workspace() const { return conv.threads * slot_floats * kFloatBytes; }
};

void pack_chunk(const Conv& c, const float* w, Index chunk, float* target) {
  gather_filters(c, w, chunk * kChunk, min(kChunk, c.filters - chunk * kChunk), kChunk, target);
}

const float* weights_of(const Conv& c, const float* w, Index chunk, float* spare) {
  if (c.packed) return w + chunk * c.taps() * c.group_channels() * kChunk;
  pack_chunk(c, w, chunk, spare);
  return spare;
}

void copy_row(const float* x, Index x_column, Index pixels, Index channels, float* target) {
  const int first = lanes_left(channels), second = int(channels) - first;
  for (const float* end = target + pixels * kChunk; target < end; target += kChunk, x += x_column) {
    store(target, channels == kChunk ? load(x) : load_first(x, first));
    store(target + kLanes, channels == kChunk ? load(x + kLanes) : load_first(x + kLanes, second));
  }
}

// `input` has the operands of the first layer, and `operands` those of the depthwise one.
void compute_item(const Ring& g, const Operands& input, const Operands& operands, Index item,
                  float* local) {
  const Conv& c = g.conv;
  const Strides& in = g.first().x;
  const Index chunk = item % g.chunks, column = (item /= g.chunks) % g.strips * g.strip_columns;
  const Share band(c.rows.out, g.bands, (item /= g.strips) % g.bands);
  const Index image = item / g.bands, channel = chunk * kChunk,
              channels = min(kChunk, c.filters - channel);
  const Index columns = min(g.strip_columns, c.columns.out - column);
  // The ring's columns from `begin` to `end` lie inside the input.
  const Index left = column * c.columns.stride - c.columns.pad, span = c.columns.span(columns);
  const Index begin = min(max<Index>(-left, 0), span),
              end = max(min(c.columns.in - left, span), begin);
  float* const ring = local + g.ring_at;
  const float* const zeros = ring + c.rows.taps * g.row_floats;
  for (float* row = ring; row <= zeros; row += g.row_floats) {
    for (Index i = 0; i < begin * kChunk; i += kLanes) store(row + i, Floats{});
    for (Index i = (row < zeros ? end : begin) * kChunk; i < g.row_floats; i += kLanes)
      store(row + i, Floats{});
  }
  const float* x = input.x + in.at(image, g.expands ? 0 : channel, 0, left + begin);
  const float* panel =
      g.expands ? weights_of(g.expand, input.w, chunk, local + g.panel_at) : nullptr;
  alignas(64) float bias[kChunk] = {};
  if (g.expands && g.expand.has_bias) copy_row(input.bias + channel, 0, 1, channels, bias);

  RingRow r{{},
            c.rows.taps,
            weights_of(c, operands.w, chunk, local + g.taps_at),
            Sink::to_output(c, operands, channel),
            columns,
            channels,
            c.out.column,
            c.z.column,
            c.out.row,
            nullptr,
            g.expands ? 0 : c.rows.stride,
            in.row,
            in.column};
  r.sink.out += c.out.at(image, 0, band.begin, column);
  if (r.sink.z) r.sink.z += c.z.at(image, 0, band.begin, column);
  Index next = band.begin * c.rows.stride - c.rows.pad, slot = 0;
  for (Index y = 0; y < band.size; ++y) {
    const Index fresh = y ? c.rows.stride : c.rows.taps;
    for (Index i = 0; i < c.rows.taps; ++i) {
      if (i + fresh < c.rows.taps) {
        r.inputs[i] = r.inputs[i + fresh];
        continue;
      }
      float* row = ring + slot * g.row_floats;
      const bool inside = next >= 0 && next < c.rows.in && begin < end;
      if (inside && g.expands) {
        expand_row(x + next * in.row, in.column, end - begin, g.expand.channels, panel, bias,
                   g.expand.activation, row + begin * kChunk);
      } else if (inside) {
        copy_row(x + next * in.row, in.column, end - begin, channels, row + begin * kChunk);
      }
      r.inputs[i] = inside ? row : zeros;
      ++next, slot = slot + 1 < c.rows.taps ? slot + 1 : 0;
    }
    // After the last row, the next chunk's first is fetched.
    const bool last = y + 1 == band.size;
    r.next_input =
        last ? x + kChunk + max<Index>(band.begin * c.rows.stride - c.rows.pad, 0) * in.row
             : x + next * in.row;
    r.out_row = last ? kChunk - y * c.out.row : c.out.row;
    g.slide(r);
    r.sink.out += c.out.row;
    if (r.sink.z) r.sink.z += c.z.row;
  }
}

int run(const void* state, void* const* pointers) {
  const Ring& g = *static_cast<const Ring*>(state);
  void* const second[] = {nullptr, pointers[kExpandTaps], pointers[kExpandTapsBias], nullptr,
                          g.expands ? pointers[kExpandOut] : nullptr};
  const Operands input(g.first(), pointers), operands(g.conv, g.expands ? second : pointers);
  const Workspace workspace(g.workspace());
  if (!workspace) return kOutOfMemory;
  const Index parts = g.conv.threads == 1 ? 1 : min<Index>(g.items(), 8 * g.conv.threads);
  parallel_for(g.conv.threads, parts, [&](Index part, int slot) {
    const Share items(g.items(), parts, part);
    for (Index item = items.begin; item < items.begin + items.size && !interrupted(); ++item) {
      compute_item(g, input, operands, item, workspace.at<float>() + slot * g.slot_floats);
    }
  });
  return kDone;
}

int pack(const void* state, void* const* pointers) {
  const Ring& g = *static_cast<const Ring*>(state);
  for (Index chunk = 0; chunk < g.chunks; ++chunk) {
    pack_chunk(g.first(), static_cast<const float*>(pointers[kPackSource]), chunk,
               static_cast<float*>(pointers[kPackTarget]) + chunk * g.packed_floats());
  }
  return kDone;
}

double count_cycles(const Ring& g) {
  const Conv& c = g.conv;
  const double inputs =
      double(c.batch * min(c.rows.span(ceil_div(c.rows.out, g.bands)), c.rows.in) * g.bands) *
      double(min(c.columns.span(g.strip_columns), c.columns.in) * g.strips);
  const double results = double(c.batch * c.rows.out * round_up(c.columns.out, kRingColumns));
  const double input =
      g.expands ? double(g.expand.channels) * 0.55 + 2 + g.expand.activation.cycles() : 1.5;
  const double result = double(c.taps()) * 0.55 + 2 + c.activation.cycles();
  const double gathered = double(c.packed ? 0 : c.taps()) +
                          double(g.expands && !g.expand.packed ? g.expand.channels : 0);
  // The hardware prefetcher cannot follow the order in which chunks read a large image.
  const double touched =
      double(c.batch * c.channels * c.rows.in * c.columns.in + c.pixels() * c.filters) *
      kFloatBytes;
  const bool scattered = !g.expands && g.chunks > 1 && touched > double(processor().second_cache);
  return (scattered ? touched / 30 : 0) +
         double(ceil_div(c.filters, kLanes)) * (inputs * input + results * result) +
         double(g.items()) * (150 + 2 * gathered * kGatherCycles);
}

// The ring should fill at most two thirds of the first-level cache. Every chunk reads a band's
// input and writes part of each of its results, so those should stay in the second.
void choose_blocks(Ring& g, int threads) {
  const Conv& c = g.conv;
  const Index span = processor().first_cache * 2 / 3 / (c.rows.taps * kChunk * kFloatBytes);
  const Index fitting = min<Index>(span / c.columns.stride, 128) / kRingColumns * kRingColumns;
  g.strip_columns = even_part(c.columns.out, fitting, kRingColumns);
  g.strips = ceil_div(c.columns.out, g.strip_columns);
  g.chunks = ceil_div(c.filters, kChunk);
  const Index row_bytes = g.strip_columns * kFloatBytes *
                          (g.first().channels * c.rows.stride * c.columns.stride + c.filters);
  // Neighbouring bands both make the rows between them.
  const Index least = (g.expands ? 12 : 3) * c.rows.taps / c.rows.stride;
  g.bands = ceil_div(c.rows.out, max(cache_bytes() / 2 / row_bytes, least));
  g.conv.threads = threads = useful_threads(count_cycles(g), threads, kMultipliesPerThread / 2);
  // Threads keep to the rows that the layers before and after give them, where that costs little.
  if (c.batch % threads && (c.rows.out * 2 >= least * threads || g.items() < 4 * threads)) {
    g.bands = min(round_up(g.bands, threads), c.rows.out);
  }
}

const char* plan_ring(Ring& g, const Options& options, NativeKernel& kernel) {
  const Conv& c = g.conv;
  if (c.group_channels() != 1 || c.filters != c.channels)
    return "needs one input and one output channel in each group";
  g.slide = find_slide(c.columns.taps, c.columns.stride);
  if (!g.slide || c.rows.taps > kMaxRingRows || c.rows.stride > c.rows.taps ||
      c.rows.dilation * c.columns.dilation > 1) {
    return "needs a width of 3, 5 or 7, a height of at most 8, a stride of 1 or 2, and no dilation";
  }
  if (g.first().x.channel != 1 || !can_write_in_place(c) || !can_write_in_place(g.first()))
    return "needs channels-last operands";
  choose_blocks(g, options.threads);
  g.row_floats = c.columns.span(g.strip_columns) * kChunk;
  Arena<float> local;
  g.ring_at = local.take((c.rows.taps + 1) * g.row_floats);
  g.taps_at = local.take(c.taps() * kChunk);
  g.panel_at = local.take(g.expands && !g.expand.packed ? g.packed_floats() : 0);
  g.slot_floats = local.size;
  kernel.run = run;
  kernel.pack = pack;
  kernel.workspace = g.workspace();
  kernel.packed_bytes = g.chunks * g.packed_floats() * kFloatBytes;
  kernel.estimate = estimate_seconds(count_cycles(g), c.threads, g.items());
  name_format(kernel, "chunks");
  return nullptr;
}

}  // namespace
}  // namespace conv

const char* plan_conv_depthwise_ring(const ConvProblem& problem, const Options& options,
                                     NativeKernel& kernel) {
  conv::Ring& g = kernel.emplace<conv::Ring>();
  if (const char* refusal = describe(problem, options, g.conv)) return refusal;
  return plan_ring(g, options, kernel);
}

const char* plan_expand_depthwise_ring(const ExpandDepthwiseProblem& problem,
                                       const Options& options, NativeKernel& kernel) {
  conv::Ring& g = kernel.emplace<conv::Ring>();
  g.expands = true;
  if (const char* refusal = describe(problem.expand, options, g.expand)) return refusal;
  if (const char* refusal = describe(problem.depthwise, options, g.conv)) return refusal;
  if (problem.depthwise.w.shape[2] == 1) return "needs a window of several rows";
  return plan_ring(g, options, kernel);
}

}  // namespace heurcache::HC_ISA
