// Plans `direct` and `winograd`: the transforms, the boxes, the workspace and the cost.
#include <cstdio>

#include "conv/nd/panels.h"
#include "micro/register_tile.h"

namespace heurcache::HC_ISA {
namespace conv_nd {
namespace {

// Where channels are alike, the rounding errors of a long sum all have one sign, and the output
// transform amplifies them. So sums run in short chains, which are then added.
constexpr Index kChainTerms = 128;
constexpr Index kMaxChains = 128;
// Eight points on both axes would need shorter chains.
constexpr Index kMaxPointsDown = 6;

constexpr Index kMaxBoxStretches = 2048;
constexpr double kMaxSlotFloats = 64 << 20;
constexpr double kNever = 1e300;

// Cycles for each byte that does not come from the second-level cache.
constexpr double kMissCycles = 1 / 6.0;

// Returns the multiplications along an axis, for one channel and filter.
double multiplications(const Axis& axis) {
  Index count = 0;
  for (Index phase = 0; phase < axis.phases; ++phase) {
    for (Index i = 0; i < axis.segments; ++i) {
      count += __builtin_popcount(axis.segment(phase, i).points);
    }
  }
  return double(count) * double(axis.tiles(axis.stretches));
}

// Divides the axis for the transforms of so many points that multiply least, if any saves work.
void choose_transforms(Axis& axis, Index points) {
  if (axis.transposed && axis.dilation > 1) return;
  double fewest = multiplications(axis);
  for (Index taps = 2; taps <= kMaxSegmentTaps; ++taps) {
    if (!find_transforms(points, taps)) continue;
    Axis other = axis;
    other.divide(points, taps);
    if (const double count = multiplications(other); count < fewest) axis = other, fewest = count;
  }
}

void divide_channels(Panels& g) {
  const Conv& c = g.conv;
  g.down = find_transforms(c.axes[kHeight].points, c.axes[kHeight].segment_taps);
  g.across = find_transforms(c.axes[kWidth].points, c.axes[kWidth].segment_taps);
  g.points = c.product(&Axis::points);
  g.phases = c.product(&Axis::phases);
  g.segments = c.product(&Axis::segments);
  g.width = even_part(c.filters, kPanel, kLanes);
  g.panels = ceil_div(c.filters, g.width);
  const Index most = kChainTerms / g.segments / kSlice * kSlice;
  g.chunk = min(c.channels, even_part(c.channels, most, kSlice));
  g.chunks = ceil_div(c.channels, g.chunk);
  g.pitch = round_up(g.chunk, kLanes);
  g.chain = even_part(g.segments, kChainTerms / g.chunk, 1);
  // A spare line keeps the points from falling in one set of the cache.
  g.weight_point = g.segments * g.chunk * g.width + kSlice;
  const Index taps = c.product(&Axis::taps);
  g.gathered_channels = min(g.chunk, taps <= 8 ? kSlice : ceil_div(96, taps));
}

// The cost of a plan, for any boxes.
class Model {
 public:
  explicit Model(const Panels& g) : g_(g), c_(g.conv) {
    double tiles = 1;
    for (const Axis& a : c_.axes) {
      runs_ *= multiplications(a);
      tiles *= double(a.tiles(a.stretches));
    }
    runs_ /= tiles;
    vectors_ = double(ceil_div(c_.filters, kLanes));
    const Index taps = c_.product(&Axis::taps);
    const Index together = c_.transposed ? taps : taps * g.gathered_channels;
    const double plain = double(c_.channels * taps) * vectors_;
    weight_bytes_ = runs_ * double(c_.channels) * vectors_ * kVectorBytes;
    packing_ = plain * lane_cycles({together, 1, kLanes, c_.w_filter}) / double(together) +
               weight_bytes_ / kVectorBytes * 3 +
               (plain * kVectorBytes > cache_ ? plain * kVectorBytes * kMissCycles : 0);
  }

  // Cycles for all the multiplications.
  double work() const {
    return double(c_.product(&Axis::stretches) * c_.groups) * weight_bytes_ / kVectorBytes / 2;
  }

  // Sets how `g` shares its weights and panels, and returns its cycles.
  double cycles(Panels& g) const {
    const Grid& grid = g.grid;
    const Axis &height = c_.axes[kHeight], &width = c_.axes[kWidth];
    double tiles = 1, inputs = double(g.points), rows = 1, all_tiles = 1;
    for (int a = 0; a < kAxes; ++a) {
      const Axis& axis = c_.axes[a];
      tiles *= double(axis.tiles(grid.size[a]));
      all_tiles *= double(axis.tiles(axis.stretches));
      inputs *= double(transformed_length(axis, grid.size[a]));
      rows *= a < kWidth ? double(axis.inputs(grid.size[a])) : 1;
    }
    const Index columns = width.inputs(grid.size[kWidth]);
    const double input_bytes = inputs * double(g.chunks * g.pitch) * kFloatBytes;
    const double products = tiles * double(g.phases * g.points);
    const double product_bytes = products * double(g.width) * kFloatBytes;
    const double staged = double(height.inputs(grid.size[kHeight])) * double(columns);
    if (input_bytes + product_bytes + staged * kSlice * 16 > kMaxSlotFloats * kFloatBytes) {
      return kNever;
    }

    const Index boxes = grid.boxes(), all_boxes = boxes * c_.groups;
    g.panel_parts =
        all_boxes % c_.threads && all_boxes < 4 * c_.threads ? min<Index>(g.panels, c_.threads) : 1;
    const double channel_vectors = double(ceil_div(c_.channels, kLanes));
    const Index read = min(columns, width.in);
    double reading = rows * (lane_cycles({read, width.x_stride, c_.channels, c_.x_channel}) +
                             double(columns - read));
    reading += rows * fetching(read, width.x_stride);
    if (g.points > 1) {
      reading += inputs * (height.points > 1 ? 4 : 2.5) +
                 inputs / double(width.points * transformed_length(width, grid.size[kWidth])) * 30 *
                     double(width.segments * width.spacing);
      if (staged * kSlice * kFloatBytes > near_bytes()) reading += rows * double(columns) * 2;
    }
    double cycles = reading * channel_vectors * double(g.panel_parts);

    // The last boxes may be smaller.
    const double filled = all_tiles / (tiles * double(boxes));
    const double stacks = double(ceil_div(Index(tiles), kTileRows));
    const double chains = double(g.phases * g.points * g.chunks * ceil_div(g.segments, g.chain));
    const double per_panel = vectors_ / double(g.panels), sums = tiles / stacks * per_panel;
    const double step = max(step_cycles(sums), 0.6 * (tiles / stacks + per_panel));
    cycles += (stacks * filled + 0.25) * double(g.panels) *
              (runs_ * (double(c_.channels) * step + 4 * double(g.chunks)) + chains * (15 + sums));

    const Index written = min(width.positions(grid.size[kWidth]) * width.phases, width.out);
    const double lines = double(c_.product(&Axis::out)) / double(written * boxes);
    cycles +=
        vectors_ * lines *
        (lane_cycles({written, width.out_stride, c_.filters, c_.out_channel}) + 60 +
         double(written) * (2 + c_.activation.cycles()) + fetching(written, width.out_stride));
    if (g.points * g.phases > 1) cycles += vectors_ * products * (height.points > 1 ? 3.5 : 2);

    const double chunk_bytes = double(g.chunk_floats()) * kFloatBytes;
    const double own = input_bytes + product_bytes;
    cycles += missing(own + min(2 * chunk_bytes, cache_ / 2)) * kMissCycles * input_bytes *
              (1 + 0.5 * double(g.panels));
    cycles += missing(product_bytes + min(input_bytes, cache_ / 3)) * kMissCycles * product_bytes *
              double(g.panels * (1 + g.chunks));
    // Prefetching hides much of the time for weights that come from further away.
    const double streaming = weight_bytes_ * kMissCycles * missing(own + weight_bytes_);
    const double from_packed = max(streaming * 1.5 - cycles, 0.0) + 0.4 * streaming;
    const double each_time =
        packing_ + 2 * weight_bytes_ * kMissCycles * missing(chunk_bytes * 1.5);
    const double all_bytes = weight_bytes_ * double(c_.groups);
    const double once =
        (packing_ + weight_bytes_ * kMissCycles * missing(all_bytes) *
                        (all_bytes > 4.0 * double(processor().shared_cache) ? 6 : 1.5)) /
        double(boxes);
    g.packs_first = !c_.packed && boxes > 1 && once + from_packed < each_time;
    cycles += c_.packed ? from_packed : g.packs_first ? once + from_packed : each_time;
    return shared_cycles((cycles + 400) * double(all_boxes), g.items(), c_.threads) + 8 * runs_;
  }

 private:
  // The share of a working set that is not found in the cache.
  double missing(double bytes) const { return min(max(bytes / cache_ - 0.75, 0.0), 1.0); }

  // Cycles for the cache lines of a row of one vector of channels. A short row uses part of them.
  static double fetching(Index count, Index stride) {
    return double(stride == 1 ? count + 2 * kSlice : count) * kVectorBytes * kMissCycles / 2;
  }

  const Panels& g_;
  const Conv& c_;
  const double cache_ = 0.75 * double(processor().second_cache);
  double runs_ = 1;                          // For one tile, over all phases and points.
  double vectors_, weight_bytes_, packing_;  // For one group.
};

// Returns the cycles.
double choose_boxes(Panels& g) {
  divide_channels(g);
  const Model model(g);
  g.conv.threads =
      useful_threads(model.work() + double(g.conv.product(&Axis::out)) * 10, g.conv.threads);
  Panels trial = g;
  double best = kNever;
  for_each_grid(g.conv, kMaxBoxStretches, [&](const Grid& grid) {
    trial.grid = grid;
    if (const double cycles = model.cycles(trial); cycles < best) {
      best = cycles;
      g.grid = grid, g.panel_parts = trial.panel_parts, g.packs_first = trial.packs_first;
    }
  });
  return best;
}

// An odd number of lines spreads the points over all sets of the cache.
Index spread(Index floats) { return (ceil_div(floats, kSlice) | 1) * kSlice; }

void lay_out_workspace(Panels& g) {
  const Conv& c = g.conv;
  const Axis &height = c.axes[kHeight], &width = c.axes[kWidth];
  const Index down = g.grid.size[kHeight], across = g.grid.size[kWidth];
  Index inputs = g.pitch, tiles = 1;
  for (int a = kWidth; a >= 0; --a) {
    g.input_strides[a] = inputs;
    inputs *= transformed_length(c.axes[a], g.grid.size[a]);
    tiles *= c.axes[a].tiles(g.grid.size[a]);
  }
  g.input_point = spread(inputs);
  g.product_point = spread(tiles * g.width);
  const Index rows = height.inputs(down) + height.points * transformed_length(height, down);
  const Index reading = g.points > 1 ? rows * width.inputs(across) * kSlice : 0;
  const Index writing =
      width.tiles(across) * width.phases * (width.tile + height.tile * width.points) * kSlice;
  const Index scratch = max(max(reading, writing), c.packed ? 0 : g.packing_floats());

  Arena<char> shared, local;
  g.segments_at = shared.take(Segments::bytes(c));
  g.runs_at = shared.take(g.phases * g.points * g.segments * Index{sizeof(Run)});
  g.ends_at = shared.take((g.phases * g.points + 1) * Index{sizeof(Index)});
  g.weights_at = shared.take(g.packs_first ? g.weight_floats() * kFloatBytes : 0);
  g.tiles_at = local.take(tiles * Index{sizeof(Index)});
  g.inputs_at = local.take(g.chunks * g.points * g.input_point * kFloatBytes);
  g.products_at = local.take(g.phases * g.points * g.product_point * kFloatBytes);
  g.chunk_at = local.take(c.packed || g.packs_first ? 0 : g.chunk_floats() * kFloatBytes);
  g.scratch_at = local.take(scratch * kFloatBytes);
  g.shared_bytes = shared.size;
  g.slot_bytes = local.size;
}

const char* finish(Panels& g, double cycles, NativeKernel& kernel) {
  if (cycles == kNever) return kWindowTooLarge;
  g.conv.threads = int(min<Index>(g.conv.threads, g.items()));
  lay_out_workspace(g);
  kernel.run = run_panels;
  kernel.pack = pack_panels;
  kernel.workspace = g.workspace();
  kernel.packed_bytes = (g.weight_floats() + 1) * kFloatBytes;
  kernel.estimate = cycles * kCycleSeconds;
  std::snprintf(kernel.packed_format, sizeof(kernel.packed_format), "chunks/%dx%d/%d,%d/%d,%d",
                kLanes, kRegisters, int(g.down->points), int(g.down->taps), int(g.across->points),
                int(g.across->taps));
  return nullptr;
}

}  // namespace
}  // namespace conv_nd

const char* plan_conv_nd_direct(const ConvNdProblem& problem, const Options& options,
                                NativeKernel& kernel) {
  using namespace conv_nd;
  Panels& g = kernel.emplace<Panels>();
  if (const char* refusal = describe(problem, options, g.conv)) return refusal;
  return finish(g, choose_boxes(g), kernel);
}

const char* plan_conv_nd_winograd(const ConvNdProblem& problem, const Options& options,
                                  NativeKernel& kernel) {
  using namespace conv_nd;
  Panels& g = kernel.emplace<Panels>();
  if (const char* refusal = describe(problem, options, g.conv)) return refusal;
  const Index points = options.get("points", 6);
  choose_transforms(g.conv.axes[kWidth], points);
  // Transforming the height too saves more multiplications, but makes more weights.
  Panels both = g;
  choose_transforms(both.conv.axes[kHeight], min(points, kMaxPointsDown));
  if (both.conv.product(&Axis::points) == 1) return "tiles of that size would save no work";
  double cycles = g.conv.axes[kWidth].points > 1 ? choose_boxes(g) : kNever;
  if (both.conv.axes[kHeight].points > 1) {
    if (const double other = choose_boxes(both); other <= cycles) g = both, cycles = other;
  }
  if (g.chunks * ceil_div(g.segments, g.chain) > kMaxChains) {
    return "would lose accuracy on so many terms";
  }
  return finish(g, cycles, kernel);
}

}  // namespace heurcache::HC_ISA
