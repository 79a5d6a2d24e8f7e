// Plans the split convolution: its places, blocks, workspace and cost.
#include "conv/cost.h"
#include "conv/epilogue.h"
#include "conv/split/split.h"
#include "conv/staging.h"
#include "conv/weights.h"

namespace heurcache::HC_ISA {
namespace conv {
namespace {

#if HC_VECTOR_BYTES == 64
// With fewer terms to average over, the error comes too near to 1e-5 of the largest sum.
constexpr Index kMinTerms = 16;
constexpr Index kMaxStripColumns = 128, kMaxHalo = 256;

// An idle matrix unit takes a few microseconds to start.
constexpr double kWakingCycles = 10e3;

SplitAxis split_axis(const Axis& axis, Index outputs) {
  const Index halo = (axis.span(1) - 1) / axis.stride;
  return {axis.taps, min(axis.stride, axis.span(1)), halo, outputs + halo};
}

void number_places(Split& g) {
  const Conv& c = g.conv;
  const Index folded = c.columns.taps * c.channels;
  const bool folds = c.columns.dilation == 1 && c.channels < kSide && c.columns.taps > 1;
  g.run = folds ? folded : c.channels;
  g.strips = ceil_div(c.columns.out, kMaxStripColumns);
  g.strip_columns = ceil_div(c.columns.out, g.strips);
  g.rows = split_axis(c.rows, c.rows.out);
  g.columns = folds ? SplitAxis{1, 1, 0, g.strip_columns} : split_axis(c.columns, g.strip_columns);
  g.places = c.batch * g.strips * g.rows.places * g.columns.places - g.reach();
  g.squares = ceil_div(g.places, kSide);
  g.chunks = ceil_div(g.run, kSide);
  g.steps = g.chunks * g.rows.taps * g.columns.taps;
  g.panels = ceil_div(c.filters, kSide);
  g.reads_in_place = c.x.channel == 1 && !folds && !c.before.curved;
}

Index place_bytes(const Split& g) {
  return g.rows.phases * g.columns.phases * g.chunks * kPlaceWords * kFloatBytes;
}
Index weight_bytes(const Split& g) { return g.panels * g.panel_words() * kFloatBytes; }

// For the slowest thread.
double count_cycles(const Split& g) {
  const Conv& c = g.conv;
  const double share =
      double(ceil_div(g.blocks * g.panel_parts, c.threads)) / double(g.blocks * g.panel_parts);
  const double halves = double(ceil_div(g.places, kLanes) * ceil_div(c.filters, kLanes));
  const double products = halves * (double(g.steps) * 105 + 60);
  const double results = double(c.pixels() * ceil_div(c.filters, kLanes)) *
                         (c.activation.cycles() + (g.writes_in_place ? 6 : finishing_cycles(c)));
  const double staged = double(g.panel_parts * (g.places + g.blocks * g.reach()));
  double splitting = double(place_bytes(g)) / 10;
  if (!g.reads_in_place)
    splitting += double(g.rows.phases * c.columns.stride) * staging_cycles(c, c.channels);
  const Index passes = weight_bytes(g) > cache_bytes() ? g.blocks : min<Index>(g.blocks, c.threads);
  const double streaming = double(passes) * weight_cycles(c, double(weight_bytes(g)));
  const double packing =
      c.packed ? 0 : double(weight_bytes(g) / kVectorBytes) * (kGatherCycles + 8);
  return share * (max(products + results, streaming) + staged * splitting) + packing / c.threads +
         kWakingCycles;
}

// Every block reads all the weights, so large weights want large blocks. Otherwise small ones keep
// the split input in the first-level cache, and write the results nearly in order.
void choose_blocks(Split& g) {
  const Conv& c = g.conv;
  const Index budget = min(max(2 * weight_bytes(g), processor().first_cache / 3), cache_bytes());
  Index places =
      max(max(budget / place_bytes(g), min<Index>(6 * g.reach(), cache_bytes() / place_bytes(g))),
          2 * kSide);
  g.blocks = ceil_div(g.squares, ceil_div(places, kSide));
  g.panel_parts = 1;
  if (g.blocks % c.threads == 0 || g.blocks > 8 * c.threads) return;
  Split by_panels = g;
  by_panels.panel_parts = min<Index>(g.panels, c.threads);
  g.blocks = min(round_up(g.blocks, c.threads), g.squares);
  if (count_cycles(by_panels) < count_cycles(g)) g = by_panels;
}

void lay_out_workspace(Split& g) {
  const Conv& c = g.conv;
  const Index places = ceil_div(g.squares, g.blocks) * kSide;
  // An odd number of places spreads a place's chunks over the sets of the cache.
  g.chunk_words = ((places + g.reach()) | 1) * kPlaceWords;
  const Index line = g.columns.places * c.columns.stride + c.columns.taps;
  Arena<float> shared, local;
  g.offsets_at = shared.take(g.steps * Index{sizeof(Index)} / kFloatBytes);
  g.weights_at = shared.take(c.packed ? 0 : kHeaderWords + g.panels * g.panel_words());
  g.input_at = local.take(g.rows.phases * g.columns.phases * g.chunks * g.chunk_words);
  g.line_at = local.take(g.reads_in_place ? 0 : line * c.channels + kLanes);
  g.targets_at = local.take(places * 2 * Index{sizeof(Index)} / kFloatBytes);
  g.sums_at = local.take((g.writes_in_place ? 2 * kSide : places) * kSide);
  g.shared_floats = shared.size;
  g.slot_floats = local.size;
}

int pack(const void* state, void* const* pointers) {
  return split_weights(*static_cast<const Split*>(state),
                       static_cast<const float*>(pointers[kPackSource]),
                       static_cast<Word*>(pointers[kPackTarget]));
}

const char* plan_split(const ConvProblem& problem, const Options& options, NativeKernel& kernel) {
  Split& g = kernel.emplace<Split>();
  Conv& c = g.conv;
  if (const char* refusal = describe(problem, options, c)) return refusal;
  if (c.groups > 1) return "needs one group";
  if (c.channels == 1 || c.channels * c.taps() < kMinTerms)
    return "needs several input channels, and 16 terms in a sum";
  if (max(c.rows.span(1), c.columns.span(1)) > kMaxHalo)
    return "needs a window that spans at most 256 pixels";
  number_places(g);
  g.writes_in_place = can_write_in_place(c);
  g.prefetches = weight_bytes(g) > near_bytes();
  c.threads = useful_threads(double(g.squares * g.panels) * double(g.steps * 420 + 400), c.threads,
                             kMultipliesPerThread / 2);
  choose_blocks(g);
  lay_out_workspace(g);
  kernel.run = run_split;
  kernel.pack = pack;
  kernel.workspace =
      g.workspace() + (c.packed ? 0 : c.threads * c.taps() * c.channels * kSide * kFloatBytes);
  kernel.packed_bytes = weight_bytes(g) + kHeaderWords * kFloatBytes;
  kernel.estimate = estimate_seconds(count_cycles(g) * c.threads, c.threads, c.threads);
  name_format(kernel, "split", g.run);
  return nullptr;
}
#else
const char* plan_split(const ConvProblem&, const Options&, NativeKernel&) {
  return "needs 512-bit vectors";
}
#endif

}  // namespace
}  // namespace conv

const char* plan_conv_split_bf16(const ConvProblem& problem, const Options& options,
                                 NativeKernel& kernel) {
  return conv::plan_split(problem, options, kernel);
}

}  // namespace heurcache::HC_ISA
