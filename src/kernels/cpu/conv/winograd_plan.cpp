// Plans the Winograd convolutions: the scheme, the blocks, the workspace and the cost.
#include "conv/cost.h"
#include "conv/staging.h"
#include "conv/weights.h"
#include "conv/winograd.h"

namespace heurcache::HC_ISA {
namespace conv {
namespace {

constexpr Index kMaxBlockTiles = 96;
constexpr Index kMaxDilation = 1024;  // Strides are multiplied by it, and must not overflow.

// Where channels are alike, the rounding errors of a long sum all have one sign, and the output
// transform amplifies them: F(6x6) then loses 7e-7 of the result's bound for each term, and F(4x4)
// 1.4e-7. Summing in short chains, which are then added, keeps the total well under the 1e-4 that
// is allowed.
Index chain_length(const Scheme& s) { return s.row_points == kMaxPoints ? 32 : 128; }
constexpr Index kMaxChains = 64;

// With fewer terms to average over, F(6x6) comes too near to 1e-5 of the largest sum.
constexpr Index kMinDepthOfF6 = 4;

// A block's transformed input should stay in cache. If the weights cannot, it is better to have
// more tiles, and read the weights less often.
Index default_block_tiles(const Winograd& g) {
  const Index tile_bytes =
      g.scheme->positions() * (g.stack_stride / kTileRows + kPanel) * kFloatBytes;
  const Index weight_bytes = g.panels * g.panel_floats() * kFloatBytes;
  const Index least = weight_bytes > 16 * cache_bytes() ? 66
                      : weight_bytes > cache_bytes()    ? 24
                                                        : 12;
  return max(least, min<Index>(cache_bytes() / 2 / tile_bytes, 48) / kTileRows * kTileRows);
}

void choose_blocks(Winograd& g, Index wanted_tiles) {
  const int threads = g.conv.threads;
  const Index tiles = min(wanted_tiles > 0 ? wanted_tiles : default_block_tiles(g), kMaxBlockTiles);
  g.blocks = ceil_div(g.tiles, tiles);
  if ((g.blocks == 1 && g.panels >= threads) || g.conv.groups >= threads) return;
  const Index even = round_up(g.blocks, threads);
  const bool too_thin = g.tiles < even * tiles / 2;
  if (too_thin && g.tiles <= kMaxBlockTiles && g.panels >= threads) {
    g.blocks = 1;
  } else {
    g.blocks = max(g.blocks, min(even, ceil_div(g.tiles, kTileRows)));
  }
}

void lay_out_workspace(Winograd& g) {
  const Conv& c = g.conv;
  const Scheme& s = *g.scheme;
  const Index tiles = ceil_div(g.tiles, g.blocks), strip_tiles = min(tiles, g.tiles_across);
  // An odd number of lines spreads the positions, and the tiles, over all sets of the cache.
  g.position_stride =
      (ceil_div(ceil_div(tiles, kTileRows) * g.stack_stride, kLineFloats) | 1) * kLineFloats;
  g.product_stride = s.positions() * kPanel + kLineFloats;
  const Index strip_floats =
      s.row_points * c.rows.stride * g.strip_columns(strip_tiles) * c.group_channels();
  Arena<float> shared, local;
  g.zeros_at = shared.take(c.group_channels());
  g.weights_at = shared.take(g.packs_first ? g.all_panels() * g.panel_floats() : 0);
  g.inputs_at = (g.shares_input ? shared : local).take(s.positions() * g.position_stride);
  g.strip_at = local.take(g.staged ? strip_floats + kLanes : 0);
  g.products_at = local.take(tiles * g.product_stride);
  g.sums_at = local.take(strip_tiles * s.tile_rows() * s.tile_columns() * kPanel);
  g.raw_at = local.take(c.packed ? 0 : g.raw_floats());
  g.panel_at = local.take(c.packed || g.packs_first ? 0 : g.panel_floats());
  g.shared_floats = shared.size;
  g.slot_floats = local.size;
}

// For one group.
double count_cycles(const Winograd& g) {
  Conv c = g.conv;
  c.x.column *= c.columns.dilation;
  c.out.column *= c.columns.dilation;
  const Scheme& s = *g.scheme;
  const double tiles = double(g.tiles), positions = double(s.positions());
  const double stacks = double(g.blocks * ceil_div(ceil_div(g.tiles, g.blocks), kTileRows));
  const double panel_vectors = double(g.panels) * kPanelVectors;
  const double weight_vectors = positions * double(g.depth) * panel_vectors;
  const double last = g.filters_in(g.panels - 1) <= kPanel / 2 ? kPanelVectors / 2 : kPanelVectors;
  const double step = double(g.panels - 1) * step_cycles(tiles / stacks * kPanelVectors) +
                      step_cycles(tiles / stacks * last);
  const double products = stacks * positions * (double(g.depth) * step + 25.0 * double(g.panels));
  const double bytes = weight_vectors * kVectorBytes;
  const double streaming = weight_cycles(c, bytes) + double(g.blocks - 1) * streaming_cycles(bytes);
  const double per_position = 1.5 + 0.3 * s.row_points;
  double cycles = max(products, streaming) + 0.15 * min(products, streaming);
  cycles += tiles * positions * per_position * (double(g.runs * g.run_vectors) + panel_vectors);
  if (g.staged) {
    cycles += tiles * double(s.row_points * s.tile_columns() * c.rows.stride * c.columns.stride) *
              staging_cycles(c, c.group_channels());
  }
  const double buffered =
      g.writes_in_place ? (c.group_filters() % kLanes ? kPanelVectors : 0) : panel_vectors;
  cycles += double(c.pixels()) * buffered * finishing_cycles(c);
  cycles += double(c.pixels() * ceil_div(c.group_filters(), kLanes)) * c.activation.cycles();
  // The hardware prefetcher cannot follow the order in which tiles read a large image.
  const double touched = double(c.pixels()) * double(c.filters + c.channels) * kFloatBytes;
  if (touched > double(processor().shared_cache / 3)) cycles += touched / double(c.groups) / 8;
  if (c.packed) return cycles;
  return cycles + weight_vectors * (g.packs_first ? 4 : 2.5) +
         double(c.taps() * c.group_channels()) * panel_vectors * kGatherCycles;
}

const char* plan_scheme(Winograd& g, const Options& options, NativeKernel& kernel) {
  Conv& c = g.conv;
  const Scheme& s = *g.scheme;
  // Its transforms would spread the rounding error of a huge pixel beyond that pixel's windows.
  if (c.group_channels() == 1) return "needs more than one input channel in each group";
  if (c.groups > 1 && c.group_channels() < kLanes) return "needs wider groups";
  if (max(c.rows.dilation, c.columns.dilation) > kMaxDilation)
    return "needs a dilation of at most 1024";
  g.lattices_down = min(c.rows.dilation, c.rows.out);
  g.lattices_across = min(c.columns.dilation, c.columns.out);
  g.tiles_down = ceil_div(c.rows.out, c.rows.dilation * s.tile_rows());
  g.tiles_across = ceil_div(c.columns.out, c.columns.dilation * s.tile_columns());
  g.tiles = c.batch * g.lattices_down * g.lattices_across * g.tiles_down * g.tiles_across;
  g.panels = ceil_div(c.group_filters(), kPanel);
  g.depth = c.rows.stride * c.columns.stride * c.group_channels();
  if (g.depth > kMaxChains * chain_length(s)) return "would lose accuracy on so many channels";
  if (s.tile_rows() == 6 && g.depth < kMinDepthOfF6) return "needs at least 4 input channels";
  g.chain_vectors = chain_length(s) / kLanes;
  g.runs = c.columns.stride * c.group_channels() % kLanes ? c.rows.stride : 1;
  g.run_length = g.depth / g.runs;
  g.run_vectors = ceil_div(g.run_length, kLanes);
  g.stack_stride = g.runs * g.run_vectors * kInputStep;
  g.staged = c.scaled || c.x.channel != 1 || c.group_channels() % kLanes;
  g.writes_in_place = can_write_in_place(c);
  c.threads =
      useful_threads(double(g.tiles * s.positions()) * double(g.all_panels()) * double(g.depth + 8),
                     c.threads, kMultipliesPerThread);
  choose_blocks(g, options.get("tiles", 0));
  g.shares_input = g.blocks == 1 && c.groups == 1;
  g.packs_first = !c.packed && g.blocks > 1;
  lay_out_workspace(g);
  kernel.run = run_winograd;
  kernel.pack = pack_winograd;
  kernel.workspace = g.workspace();
  kernel.packed_bytes = g.all_panels() * g.panel_floats() * kFloatBytes;
  kernel.estimate = estimate_seconds(double(c.groups) * count_cycles(g), c.threads,
                                     g.shares_input ? g.panels : c.groups * g.blocks);
  name_format(kernel, "winograd", s.row_points * kMaxPoints + s.column_points, c.rows.stride);
  return nullptr;
}

const char* plan_unstrided(const ConvProblem& problem, const Options& options, NativeKernel& kernel,
                           Index tile_rows, Index tile_columns, const char* wrong_kernel) {
  Winograd& g = kernel.emplace<Winograd>();
  const Conv& c = g.conv;
  if (const char* refusal = describe(problem, options, g.conv)) return refusal;
  g.scheme = find_scheme(c.rows.taps, tile_rows, tile_columns);
  if (!g.scheme || c.rows.taps != c.columns.taps) return wrong_kernel;
  if (c.rows.stride != 1 || c.columns.stride != 1) return "needs stride 1";
  return plan_scheme(g, options, kernel);
}

}  // namespace
}  // namespace conv

const char* plan_conv_winograd_f2(const ConvProblem& problem, const Options& options,
                                  NativeKernel& kernel) {
  return conv::plan_unstrided(problem, options, kernel, 2, 2, "needs a 3x3, 5x5 or 7x7 kernel");
}

const char* plan_conv_winograd_f4x2(const ConvProblem& problem, const Options& options,
                                    NativeKernel& kernel) {
  return conv::plan_unstrided(problem, options, kernel, 4, 2, "needs a 3x3 kernel");
}

const char* plan_conv_winograd_f4(const ConvProblem& problem, const Options& options,
                                  NativeKernel& kernel) {
  return conv::plan_unstrided(problem, options, kernel, 4, 4, "needs a 3x3 or 5x5 kernel");
}

const char* plan_conv_winograd_f6(const ConvProblem& problem, const Options& options,
                                  NativeKernel& kernel) {
  return conv::plan_unstrided(problem, options, kernel, 6, 6, "needs a 3x3 kernel");
}

const char* plan_conv_winograd_strided(const ConvProblem& problem, const Options& options,
                                       NativeKernel& kernel) {
  conv::Winograd& g = kernel.emplace<conv::Winograd>();
  const conv::Conv& c = g.conv;
  if (const char* refusal = describe(problem, options, g.conv)) return refusal;
  if (c.rows.stride == 1 || c.rows.stride != c.columns.stride) {
    return "needs one stride above 1 on both axes";
  }
  if (c.rows.dilation != 1 || c.columns.dilation != 1) return "needs dilation 1";
  const Index taps = ceil_div(c.rows.taps, c.rows.stride);
  const Index tile = options.get("points", 6) - taps + 1;
  g.scheme = conv::find_scheme(taps, tile, tile);
  if (!g.scheme || c.rows.taps != c.columns.taps) {
    return "has no tile of that size for this kernel and stride";
  }
  return conv::plan_scheme(g, options, kernel);
}

}  // namespace heurcache::HC_ISA
