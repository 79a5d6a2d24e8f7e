// The kernel `direct_rows`: direct sums with the positions of a row in the lanes of a vector. It
// transposes nothing if channels come first, and reads the weights where they are.
//
// A staged plane is split into sheets, by row and column modulo the steps. A tap then reads
// neighbouring floats for neighbouring positions, from one row on into the next, so short rows fill
// vectors too. The sums between rows are dropped.
#include "conv/nd/geometry.h"
#include "micro/register_tile.h"
#include "runtime/thread_pool.h"
#include "simd/strided.h"

namespace heurcache::HC_ISA {
namespace conv_nd {
namespace {

// Fewer filters need more vectors to keep the adders busy.
constexpr int kMaxVectors = 8;
constexpr int tile_vectors(Index filters) {
  return filters == 1 ? kMaxVectors : filters <= kTileRows / 2 ? 2 * kPanelVectors : kPanelVectors;
}

// How many floats ahead an input that is read in place is prefetched.
constexpr int kAhead = 256;

struct Tap {
  Index input, weight;
};

struct Rows {
  Conv conv;
  Grid grid;
  Index group_parts;
  Index pitch, sheet, plane, channel;  // Strides of the staged input.
  Index sums_pitch;
  // Byte offsets in the workspace, which is the shared part and then one part for each slot.
  Index segments_at, taps_at, ends_at, shared_bytes, inputs_at, sums_at, slot_bytes;

  Index items() const { return grid.boxes() * group_parts; }
  Index workspace() const { return shared_bytes + conv.threads * slot_bytes; }
};

// The rows, or columns, of one sheet.
Index sheet_length(const Axis& axis, Index positions) {
  return positions + (axis.reach - 1) / axis.step;
}

Index sheets(const Axis& axis) { return min(axis.step, axis.reach); }

// Whether boxes need no staging unless they meet padding. It would not pay for so few filters.
bool reads_in_place(const Conv& c) {
  const Axis& width = c.axes[kWidth];
  return c.filters <= kTileRows && c.axes[kDepth].reach * c.axes[kHeight].reach == 1 &&
         width.step == 1 && width.x_stride == 1;
}

// Some filters, at one phase.
struct Product {
  const Rows& g;
  const Tap *begin, *end;
  const float* weights;
  const float* bias;  // One for each filter.
  Index channel;      // The stride of the input.
  bool prefetches;
};

// Computes at least `count` sums for each filter.
template <int kRows, int kVectors = tile_vectors(kRows)>
void multiply(const Product& p, const float* inputs, Index count, float* sums) {
  const Conv& c = p.g.conv;
  const float* filters[kRows];
  HC_UNROLL
  for (int row = 0; row < kRows; ++row) filters[row] = p.weights + row * c.w_filter;
  for (; count > kVectors / 2 * kLanes; count -= kVectors * kLanes) {
    RegisterTile<kRows, kVectors> tile;
    const float* channel = inputs;
    for (Index i = 0; i < c.channels; ++i, channel += p.channel) {
      if (p.prefetches) {
        HC_UNROLL
        for (int at = 0; at < kVectors * kLanes; at += 16)
          __builtin_prefetch(channel + kAhead + at, 0, 2);
      }
      for (const Tap* tap = p.begin; tap != p.end; ++tap) {
        const Index weight = i * c.w_channel + tap->weight;
        const auto weight_of = [&](int row) HC_LAMBDA { return filters[row][weight]; };
        if constexpr (kVectors <= kPanelVectors) {
          tile.add(channel + tap->input, weight_of);
        } else {  // The registers hold a wide tile's weights, but not all its inputs.
          HC_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            Floats input = load(channel + tap->input + v * kLanes);
            if (kRows > 1) keep_in_register(input);
            HC_UNROLL
            for (int row = 0; row < kRows; ++row) {
              accumulate(tile.sums[row][v], splat(weight_of(row)), input);
            }
          }
        }
      }
    }
    const Index pitch = p.g.sums_pitch;
    HC_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Floats bias = splat(p.bias[row]);
      HC_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        store(sums + row * pitch + v * kLanes, tile.sums[row][v] + bias);
      }
    }
    inputs += kVectors * kLanes, sums += kVectors * kLanes;
  }
  if constexpr (kVectors > 1) {
    if (count > 0) multiply<kRows, kVectors / 2>(p, inputs, count, sums);
  }
}

constexpr decltype(&multiply<1>) kMultiply[kTileRows] = {multiply<1>, multiply<2>, multiply<3>,
                                                         multiply<4>, multiply<5>, multiply<6>};

// Lists the taps of each phase.
void list_taps(const Rows& g, const Segments& segments, Tap* taps, Index* ends) {
  const Axis *axes = g.conv.axes, &depth = axes[kDepth];
  const Axis &height = axes[kHeight], &width = axes[kWidth];
  Index count = *ends = 0;
  for (Index phase = 0; phase < g.conv.product(&Axis::phases); *++ends = count, ++phase) {
    const Index line = phase / width.phases;
    const Segment* zs = segments.of[kDepth] + line / height.phases * depth.segments;
    const Segment* ys = segments.of[kHeight] + line % height.phases * height.segments;
    const Segment* xs = segments.of[kWidth] + phase % width.phases * width.segments;
    for (const Segment* z = zs; z < zs + depth.segments && z->points; ++z) {
      for (const Segment* y = ys; y < ys + height.segments && y->points; ++y) {
        const Index row = z->offset * g.plane + y->offset % height.step * sheets(width) * g.sheet +
                          y->offset / height.step * g.pitch;
        for (const Segment* x = xs; x < xs + width.segments && x->points; ++x) {
          taps[count++] = {
              row + x->offset % width.step * g.sheet + x->offset / width.step,
              z->tap * depth.w_stride + y->tap * height.w_stride + x->tap * width.w_stride};
        }
      }
    }
  }
}

// These two may write up to a vector too far, so rows are staged in their order in memory.
HC_INLINE void fill_zero(float* target, Index count) {
  for (Index i = 0; i < count; i += kLanes) store(target + i, Floats{});
}

HC_INLINE void copy_row(const float* source, Index stride, bool gaps_exist, Index count,
                        float* target) {
  Index i = 0;
  if (stride == 1) {
    for (; i + kLanes <= count; i += kLanes) store(target + i, load(source + i));
    if (i < count) store(target + i, load_first(source + i, int(count - i)));
    return;
  }
  if (stride == 2 && gaps_exist) {
    for (; i + kLanes < count; i += kLanes) store(target + i, load_even(source + 2 * i));
  }
  for (; i < count; ++i) target[i] = source[i * stride];
}

// One box, for some groups in turn.
class Item {
 public:
  Item(const Rows& g, const Operands& operands, const Workspace& workspace, Index box, int slot)
      : g_(g),
        c_(g.conv),
        operands_(operands),
        box_(c_, g.grid, box),
        in_place_(reads_in_place(c_) && is_inside()),
        taps_(workspace.at<Tap>(g.taps_at)),
        ends_(workspace.at<Index>(g.ends_at)),
        inputs_(workspace.at<float>(g.shared_bytes + slot * g.slot_bytes + g.inputs_at)),
        sums_(workspace.at<float>(g.shared_bytes + slot * g.slot_bytes + g.sums_at)) {}

  // Returns false if the problem is transposed and a sum is extreme.
  bool compute(Share groups) {
    const Axis& images = c_.axes[kImage];
    const Index parts = ceil_div(c_.filters, kTileRows);
    const Index rows = c_.filters / parts, taller = c_.filters % parts;
    for (Index n = box_.begin[kImage]; n < box_.begin[kImage] + box_.size[kImage]; ++n) {
      for (Index group = groups.begin; group < groups.begin + groups.size; ++group) {
        const float* image = operands_.x + n * images.x_stride + group * c_.channels * c_.x_channel;
        if (!in_place_) stage(image);
        for (Index part = 0, first = 0; part < parts; first += rows + (part++ < taller)) {
          if (interrupted()) return true;
          compute_filters(image, group, first, rows + (part < taller),
                          operands_.out + n * images.out_stride);
        }
      }
    }
    return peak_.moderate();
  }

 private:
  // Whether the box is one row of each plane, and whole register tiles of it read no padding.
  bool is_inside() const {
    for (int a = kDepth; a < kAxes; ++a) {
      const Axis& axis = c_.axes[a];
      const Index size = a == kWidth ? round_up(box_.size[a], kMaxVectors * kLanes) : box_.size[a];
      const Index first = axis.first_input(box_.begin[a]);
      if (first < 0 || first + axis.inputs(size) > axis.in) return false;
    }
    return box_.size[kHeight] == 1;
  }

  // It fills the largest box, so that no sum reads what an earlier call left.
  void stage(const float* image) const {
    const Axis &depth = c_.axes[kDepth], &height = c_.axes[kHeight], &width = c_.axes[kWidth];
    const Index front = depth.first_input(box_.begin[kDepth]);
    const Index planes = depth.inputs(g_.grid.size[kDepth]);
    const Index rows = sheet_length(height, g_.grid.size[kHeight]);
    for (Index i = 0; i < c_.channels; ++i, image += c_.x_channel) {
      float* target = inputs_ + i * g_.channel;
      for (Index z = front; z < front + planes; ++z) {
        const float* plane = z >= 0 && z < depth.in ? image + z * depth.x_stride : nullptr;
        for (Index down = 0; down < sheets(height); ++down) {
          for (Index across = 0; across < sheets(width); ++across, target += g_.sheet) {
            stage_sheet(plane, height.first_input(box_.begin[kHeight]) + down, rows,
                        width.first_input(box_.begin[kWidth]) + across, target);
          }
        }
      }
      fill_zero(target, inputs_ + (i + 1) * g_.channel - target);
    }
    fill_zero(inputs_ + c_.channels * g_.channel, kMaxVectors * kLanes);
  }

  void stage_sheet(const float* plane, Index y, Index rows, Index left, float* target) const {
    const Axis &height = c_.axes[kHeight], &width = c_.axes[kWidth];
    const auto columns_before = [&](Index x) HC_LAMBDA {
      const Index distance = max<Index>(x - left, 0);
      return min(width.step == 1 ? distance : ceil_div(distance, width.step), g_.pitch);
    };
    const Index first = columns_before(0), inside = columns_before(width.in) - first;
    for (; rows > 0; --rows, y += height.step, target += g_.pitch) {
      Index done = 0;
      if (plane && y >= 0 && y < height.in && inside > 0) {
        fill_zero(target, first);
        copy_row(plane + y * height.x_stride + (left + first * width.step) * width.x_stride,
                 width.step * width.x_stride, width.x_stride == 1, inside, target + first);
        done = first + inside;
      }
      fill_zero(target + done, g_.pitch - done);
    }
  }

  void compute_filters(const float* x, Index group, Index first, Index filters, float* image) {
    const Axis &depth = c_.axes[kDepth], &height = c_.axes[kHeight], &width = c_.axes[kWidth];
    const Index filter = group * c_.filters + first;
    const Index count = (box_.size[kHeight] - 1) * g_.pitch + box_.size[kWidth];
    float bias[kTileRows] = {};
    for (Index f = 0; operands_.bias && f < filters; ++f) {
      bias[f] = operands_.bias[(filter + f) * c_.bias_channel];
    }
    Product product{g_,       nullptr,
                    nullptr,  operands_.w + group * c_.w_group + first * c_.w_filter,
                    bias,     in_place_ ? c_.x_channel : g_.channel,
                    in_place_};
    Index z = depth.first_output(box_.begin[kDepth]);
    for (Index i = 0; i < box_.size[kDepth]; ++i) {
      const Index* ends = ends_;
      const float* inputs = inputs_ + i * depth.step * g_.plane;
      if (in_place_) {
        inputs = x + depth.first_input(box_.begin[kDepth] + i) * depth.x_stride +
                 height.first_input(box_.begin[kHeight]) * height.x_stride +
                 width.first_input(box_.begin[kWidth]);
      }
      for (Index front = 0; front < depth.phases && z < depth.out; ++front, ++z) {
        for (Index down = 0; down < height.phases; ++down) {
          for (Index across = 0; across < width.phases; ++across, ++ends) {
            product.begin = taps_ + ends[0], product.end = taps_ + ends[1];
            kMultiply[filters - 1](product, inputs, count, sums_);
            write(filters, count, down, across,
                  image + filter * c_.out_channel + z * depth.out_stride);
          }
        }
      }
    }
  }

  void write(Index filters, Index count, Index down, Index across, float* plane) {
    const Axis &height = c_.axes[kHeight], &width = c_.axes[kWidth];
    for (Index f = 0; c_.transposed && f < filters; ++f) {
      for (Index i = 0; i < count; i += kLanes) peak_.add(load(sums_ + f * g_.sums_pitch + i));
    }
    const Activator activation = c_.activation;
    activation.bend(sums_, count, filters, g_.sums_pitch);
    const Index top = height.first_output(box_.begin[kHeight]) + down;
    const Index left = width.first_output(box_.begin[kWidth]) + across;
    const auto inside = [&](int a, Index first) HC_LAMBDA {
      const Axis& axis = c_.axes[a];
      if (axis.phases == 1) return box_.size[a];
      return min(box_.size[a], ceil_div(max<Index>(axis.out - first, 0), axis.phases));
    };
    const Index rows = inside(kHeight, top), columns = inside(kWidth, left);
    const Index stride = width.phases * width.out_stride;
    for (Index f = 0; f < filters; ++f) {
      for (Index y = 0; y < rows; ++y) {
        const float* source = sums_ + f * g_.sums_pitch + y * g_.pitch;
        float* target = plane + f * c_.out_channel + (top + y * height.phases) * height.out_stride +
                        left * width.out_stride;
        Index x = 0;
        for (; stride == 1 && x + kLanes <= columns; x += kLanes) {
          store(target + x, activation.clamped(load(source + x)));
        }
        for (; x < columns; x += kLanes) {
          store_strided(target + x * stride, stride, activation.clamped(load(source + x)),
                        lanes_left(columns - x));
        }
      }
    }
  }

  const Rows& g_;
  const Conv& c_;
  const Operands& operands_;
  const Box box_;
  const bool in_place_;
  const Tap* taps_;
  const Index* ends_;
  float *inputs_, *sums_;
  Peak peak_;
};

int run(const void* state, void* const* pointers) {
  const Rows& g = *static_cast<const Rows*>(state);
  const Operands operands(pointers);
  const Workspace workspace(g.workspace());
  if (!workspace) return kOutOfMemory;
  list_taps(g, Segments(g.conv, workspace.at<Segment>(g.segments_at)), workspace.at<Tap>(g.taps_at),
            workspace.at<Index>(g.ends_at));
  bool extreme = false;
  parallel_for(g.conv.threads, g.items(), [&](Index index, int slot) {
    const Share groups(g.conv.groups, g.group_parts, index / g.grid.boxes());
    if (!Item(g, operands, workspace, index % g.grid.boxes(), slot).compute(groups)) {
      __atomic_store_n(&extreme, true, __ATOMIC_RELAXED);
    }
  });
  return !extreme || weights_are_finite(g.conv, operands.w) ? kDone : kDeclined;
}

constexpr Index kMaxBoxPositions = 1 << 14;
constexpr double kMaxStagedBytes = 256 << 20;
constexpr double kNever = 1e300;

Index group_parts(const Conv& c, const Grid& grid) {
  return min(c.groups, ceil_div(c.threads > 1 ? 4 * c.threads : 1, grid.boxes()));
}

double count_cycles(const Conv& c, const Grid& grid) {
  const Axis &depth = c.axes[kDepth], &height = c.axes[kHeight], &width = c.axes[kWidth];
  const Index columns = grid.size[kWidth], pitch = sheet_length(width, columns);
  const double rows = double(c.channels) * double(depth.inputs(grid.size[kDepth])) *
                      double(sheets(height) * sheets(width)) *
                      double(sheet_length(height, grid.size[kHeight]));
  const double bytes = rows * double(pitch) * kFloatBytes;
  if (grid.size[kImage] > 1 || bytes > kMaxStagedBytes) return kNever;
  const Index step = width.step * width.x_stride;
  const double per_input = step == 1 ? 0.2 : step == 2 ? 0.45 : width.x_stride == 1 ? 1.3 : 3;
  const bool in_place = reads_in_place(c) && grid.size[kHeight] == 1;
  const double staged = in_place ? min(0.5 + 1.0 / double(grid.parts[kWidth]), 1.0) : 1;
  double cycles = 150 + rows * (50 + double(pitch) * per_input * staged);

  const Index parts = ceil_div(c.filters, kTileRows), filters = ceil_div(c.filters, parts);
  const double vectors = tile_vectors(filters), height_of_tile = double(c.filters) / double(parts);
  const Index count = (grid.size[kHeight] - 1) * pitch + columns;
  const double tiles = double(ceil_div(count, Index(vectors) * kLanes / 2)) / 2 + 0.15;
  // Most loads cross a cache line, and those of the first tap may miss the first-level cache.
  const double load = kVectorBytes / 64.0 *
                          (bytes > double(cache_bytes())             ? 4
                           : bytes > double(processor().first_cache) ? 1.2
                                                                     : 0.6) +
                      0.3;
  const double term = max(step_cycles(height_of_tile * vectors) * 1.12, vectors * load);
  const double phases = double(c.product(&Axis::phases)), taps = double(c.product(&Axis::taps));
  const double per_channel = 2 + (c.transposed ? 6 : 0);
  const double per_output = width.phases * width.out_stride == 1 ? 0.25
                            : c.out_channel == 1                 ? 3
                                                                 : 1.5;
  const double sum_bytes = double(count * filters) * kFloatBytes;
  const double writing =
      double(grid.size[kHeight]) *
      (30 + double(columns) * (per_output + (sum_bytes > double(near_bytes()) ? 0.1 : 0) +
                               c.activation.cycles() / kLanes));
  cycles += double(grid.size[kDepth] * parts) *
            (tiles * double(c.channels) * (taps * term + phases * per_channel) +
             phases * (80 + tiles * 25 + height_of_tile * writing));
  const double weight_bytes = double(c.channels * c.filters) * taps * kFloatBytes;
  if (weight_bytes > double(cache_bytes()))
    cycles += streaming_cycles(weight_bytes) * (c.transposed ? 6 : 2);
  return shared_cycles(cycles * double(grid.boxes() * c.groups),
                       grid.boxes() * group_parts(c, grid), c.threads);
}

void lay_out_workspace(Rows& g) {
  const Conv& c = g.conv;
  const Axis &height = c.axes[kHeight], &width = c.axes[kWidth];
  g.pitch = sheet_length(width, g.grid.size[kWidth]);
  g.sheet = sheet_length(height, g.grid.size[kHeight]) * g.pitch;
  g.plane = sheets(height) * sheets(width) * g.sheet;
  // An odd number of lines spreads the channels, and the filters, over all sets of the cache.
  g.channel = (ceil_div(c.axes[kDepth].inputs(g.grid.size[kDepth]) * g.plane, 16) | 1) * 16;
  g.sums_pitch = round_up(g.grid.size[kHeight] * g.pitch, kMaxVectors * 16) + 16;
  Arena<char> shared, local;
  g.segments_at = shared.take(Segments::bytes(c));
  g.taps_at = shared.take(c.product(&Axis::taps) * Index{sizeof(Tap)});
  g.ends_at = shared.take((c.product(&Axis::phases) + 1) * Index{sizeof(Index)});
  g.inputs_at = local.take((c.channels * g.channel + kMaxVectors * kLanes) * kFloatBytes);
  g.sums_at = local.take(min<Index>(c.filters, kTileRows) * g.sums_pitch * kFloatBytes);
  g.shared_bytes = shared.size;
  g.slot_bytes = local.size;
}

}  // namespace
}  // namespace conv_nd

const char* plan_conv_nd_direct_rows(const ConvNdProblem& problem, const Options& options,
                                     NativeKernel& kernel) {
  using namespace conv_nd;
  Rows& g = kernel.emplace<Rows>();
  Conv& c = g.conv;
  if (const char* refusal = describe(problem, options, c)) return refusal;
  const double terms = double(c.channels * c.product(&Axis::segments));
  c.threads = useful_threads(
      double(c.product(&Axis::out) * c.filters * c.groups) * (terms + 8) / (2 * kLanes), c.threads);
  double best = kNever;
  for_each_grid(c, kMaxBoxPositions, [&](Grid grid) {
    // Rows are cut between register tiles, and so between cache lines.
    const Index whole = c.axes[kWidth].stretches, unit = 16 * kPanelVectors;
    grid.size[kWidth] = min(round_up(grid.size[kWidth], unit), whole);
    grid.parts[kWidth] = ceil_div(whole, grid.size[kWidth]);
    if (const double cycles = count_cycles(c, grid); cycles < best) best = cycles, g.grid = grid;
  });
  if (best == kNever) return kWindowTooLarge;
  g.group_parts = group_parts(c, g.grid);
  c.threads = int(min<Index>(c.threads, g.items()));
  lay_out_workspace(g);
  kernel.run = run;
  kernel.workspace = g.workspace();
  kernel.estimate = best * kCycleSeconds;
  return nullptr;
}

}  // namespace heurcache::HC_ISA
