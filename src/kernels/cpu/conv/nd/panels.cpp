#include "conv/nd/panels.h"

#include "micro/register_tile.h"
#include "runtime/thread_pool.h"
#include "simd/strided.h"

namespace heurcache::HC_ISA::conv_nd {
namespace {

// Some runs, whose sums start or add to the products.
struct Chain {
  const float *inputs, *weights;
  const Run *begin, *end;
  Index channels, width;
  bool adds;
};

// Computes `stacks` register tiles. `tiles` has the offset of each row's inputs.
template <int kRows, int kVectors>
void multiply(const Chain& chain, const Index* tiles, Index stacks, float* products,
              Prefetcher& prefetcher) {
  Prefetcher ahead = prefetcher;
  const Index width = chain.width;
  for (; stacks > 0; --stacks, tiles += kRows) {
    const float* rows[kRows];
    HC_UNROLL
    for (int row = 0; row < kRows; ++row) rows[row] = chain.inputs + tiles[row];
    RegisterTile<kRows, kVectors> tile;
    for (const Run* run = chain.begin; run != chain.end; ++run) {
      const float* weights = chain.weights + run->weights;
      Index i = run->input;
      const Index end = i + chain.channels;
      const auto step = [&]() HC_LAMBDA {
        tile.add(weights, [&](int row) HC_LAMBDA { return rows[row][i]; });
        weights += width;
        ++i;
      };
      if (chain.channels & 1) step();
      // The next register tile's inputs mostly follow this one's.
      for (const float* next = rows[kRows - 1] + end; i < end; next += 2 * kRows) {
        ahead.fetch();
        step();
        __builtin_prefetch(next);
        step();
      }
    }
    const bool adds = chain.adds;
    HC_UNROLL
    for (int row = 0; row < kRows; ++row, products += width) {
      HC_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        const Floats sum = tile.sums[row][v];
        store(products + v * kLanes, adds ? sum + load(products + v * kLanes) : sum);
      }
    }
  }
  prefetcher = ahead;
}

// Indexed by (rows - 1) * kPanelVectors + vectors - 1.
template <class Numbers = std::make_integer_sequence<int, kTileRows * kPanelVectors>>
constexpr int kMultiply = 0;
template <int... kI>
constexpr decltype(&multiply<1, 1>) kMultiply<std::integer_sequence<int, kI...>>[] = {
    multiply<kI / kPanelVectors + 1, kI % kPanelVectors + 1>...};

// Lists the runs of each phase and point, but for those whose weights are all zero.
void list_runs(const Panels& g, const Segments& segments, Run* runs, Index* ends) {
  const Axis* axes = g.conv.axes;
  const Axis &depth = axes[kDepth], &height = axes[kHeight], &width = axes[kWidth];
  const auto offset = [&](int a, const Segment* list, Index index) HC_LAMBDA {
    const Index place =
        axes[a].points > 1 ? index * axes[a].tiles(g.grid.size[a]) : list[index].offset;
    return place * g.input_strides[a];
  };
  Index count = *ends = 0;
  for (Index phase = 0; phase < g.phases; ++phase) {
    const Index line = phase / width.phases;
    const Segment* zs = segments.of[kDepth] + line / height.phases * depth.segments;
    const Segment* ys = segments.of[kHeight] + line % height.phases * height.segments;
    const Segment* xs = segments.of[kWidth] + phase % width.phases * width.segments;
    for (Index down = 0; down < height.points; ++down) {
      for (Index across = 0; across < width.points; *++ends = count, ++across) {
        Index weights = 0;
        for (Index z = 0; z < depth.segments; ++z) {
          for (Index y = 0; y < height.segments; ++y) {
            const Index row = offset(kDepth, zs, z) + offset(kHeight, ys, y);
            for (Index x = 0; x < width.segments; ++x, weights += g.chunk * g.width) {
              if (!(zs[z].points & ys[y].points >> down & xs[x].points >> across)) continue;
              runs[count++] = {row + offset(kWidth, xs, x), weights};
            }
          }
        }
      }
    }
  }
}

// What the threads of one call share.
struct Call {
  const Panels& g;
  const Operands operands;
  const Workspace& workspace;
  const Segments segments;
  const float* weights;  // All of them, packed; or null.
};

// One box of one group.
class Item {
 public:
  Item(const Call& call, Index index, int slot)
      : call_(call),
        g_(call.g),
        c_(call.g.conv),
        axes_(c_.axes),
        group_(index / g_.grid.boxes()),
        box_(c_, g_.grid, index % g_.grid.boxes()),
        local_(g_.shared_bytes + slot * g_.slot_bytes) {}

  // Returns whether the sums are moderate.
  bool compute(Share panels) {
    list_tiles();
    read_inputs();
    for (Index panel = panels.begin; panel < panels.begin + panels.size; ++panel) {
      for (Index chunk = 0; chunk < g_.chunks; ++chunk) {
        if (interrupted()) return true;
        multiply_chunk(panel, chunk);
      }
      for (Index f = 0; f < g_.filters_in(panel); f += kSlice) write_slice(panel, f);
    }
    return peak_.moderate();
  }

 private:
  template <class T = float>
  T* local(Index offset) const {
    return call_.workspace.at<T>(local_ + offset);
  }

  Index tiles(int a) const { return axes_[a].tiles(box_.size[a]); }

  void list_tiles() {
    Index* list = local<Index>(g_.tiles_at);
    list[0] = 0;
    for (int a = kWidth; a >= 0; count_ *= tiles(a--)) {
      const Index step = (axes_[a].points > 1 ? 1 : axes_[a].step) * g_.input_strides[a];
      for (Index i = count_, end = count_ * tiles(a); i < end; ++i)
        list[i] = list[i - count_] + step;
    }
  }

  void read_inputs() const {
    const Axis& depth = axes_[kDepth];
    const Index planes = depth.inputs(box_.size[kDepth]);
    const Index front = depth.first_input(box_.begin[kDepth]);
    // Without transforms, a whole chunk is staged where it is used.
    const Index slice = g_.points > 1 ? kSlice : g_.chunk;
    for (Index channel = 0; channel < c_.channels; channel += slice) {
      const Index channels = min(slice, c_.channels - channel);
      for (Index n = 0; n < box_.size[kImage]; ++n) {
        const float* image = call_.operands.x + (group_ * c_.channels + channel) * c_.x_channel +
                             (box_.begin[kImage] + n) * axes_[kImage].x_stride;
        float* target = local(g_.inputs_at) + channel / g_.chunk * g_.points * g_.input_point +
                        channel % g_.chunk + n * g_.input_strides[kImage];
        for (Index z = front; z < front + planes; ++z, target += g_.input_strides[kDepth]) {
          const float* plane = z >= 0 && z < depth.in ? image + z * depth.x_stride : nullptr;
          if (g_.points > 1) {
            transform_plane(plane, channels, target);
          } else {
            stage_plane(plane, channels, target, g_.input_strides[kHeight], g_.pitch);
          }
        }
      }
    }
  }

  // A null plane is padding.
  void stage_plane(const float* plane, Index channels, float* target, Index row_stride,
                   Index pitch) const {
    const Axis &height = axes_[kHeight], &width = axes_[kWidth];
    const Index top = height.first_input(box_.begin[kHeight]);
    const Index left = width.first_input(box_.begin[kWidth]);
    const Index rows = height.inputs(box_.size[kHeight]), columns = width.inputs(box_.size[kWidth]);
    const Index first = min(max<Index>(-left, 0), columns);
    const Index inside = min(width.in - left, columns) - first;
    for (Index y = top; y < top + rows; ++y, target += row_stride) {
      Index done = 0;
      if (plane && y >= 0 && y < height.in && inside > 0) {
        for (; done < first * pitch; done += kLanes) store(target + done, Floats{});
        read_lanes(plane + y * height.x_stride + (left + first) * width.x_stride,
                   {inside, width.x_stride, channels, c_.x_channel}, target + done, pitch);
        done += inside * pitch;
      }
      for (; done < columns * pitch; done += kLanes) store(target + done, Floats{});
    }
  }

  // Transforms along axis `a`. The pass has the strides between neighbours on that axis.
  void transform_axis(int a, const Transforms& transforms, const float* source, float* target,
                      const Pass& unit) const {
    const Axis& axis = axes_[a];
    const Index position = axis.step * unit.source_tile;
    const Pass pass{box_.size[a],
                    unit.floats,
                    axis.spacing * position,
                    axis.positions(1) * position,
                    unit.target_point,
                    axis.spacing * unit.target_tile};
    for (Index i = 0; i < axis.segments; ++i) {
      const float* from = source + call_.segments.of[a][i].offset * unit.source_tile;
      float* to = target + i * axis.tiles(g_.grid.size[a]) * unit.target_tile;
      for (Index j = 0; j < axis.spacing; ++j) {
        transforms.input(from + j * position, to + j * unit.target_tile, pass);
      }
    }
  }

  void transform_plane(const float* plane, Index channels, float* target) const {
    const Axis &height = axes_[kHeight], &width = axes_[kWidth];
    const Index floats = round_up(channels, kLanes), columns = width.inputs(box_.size[kWidth]);
    const Index row = columns * floats, most = transformed_length(height, g_.grid.size[kHeight]);
    float* rows = local(g_.scratch_at);
    stage_plane(plane, channels, rows, row, floats);
    const bool direct = height.points == 1;
    const Index count = direct ? height.inputs(box_.size[kHeight]) : tiles(kHeight);
    if (!direct) {
      const float* staged = rows;
      rows += height.inputs(box_.size[kHeight]) * row;
      transform_axis(kHeight, *g_.down, staged, rows, {0, row, 0, row, most * row, row});
    }
    const Index segment_rows = direct ? most : height.tiles(g_.grid.size[kHeight]);
    for (Index point = 0; point < height.points; ++point) {
      for (Index first = 0; first < most; first += segment_rows) {
        for (Index y = first; y < first + count; ++y) {
          const float* from = rows + (point * most + y) * row;
          float* to =
              target + point * width.points * g_.input_point + y * g_.input_strides[kHeight];
          const Pass pass{columns, floats, 0, floats, g_.input_point, g_.pitch};
          width.points > 1 ? transform_axis(kWidth, *g_.across, from, to, pass)
                           : g_.across->input(from, to, pass);
        }
      }
    }
  }

  const float* weights_of(Index panel, Index chunk) const {
    panel += group_ * g_.panels;
    if (call_.weights) return call_.weights + (panel * g_.chunks + chunk) * g_.chunk_floats();
    pack_chunk(g_, call_.segments, call_.operands.w, panel, chunk, local(g_.scratch_at),
               local(g_.chunk_at));
    return local(g_.chunk_at);
  }

  void multiply_chunk(Index panel, Index chunk) const {
    const Run* runs = call_.workspace.at<Run>(g_.runs_at);
    const Index* ends = call_.workspace.at<Index>(g_.ends_at);
    const Index* list = local<Index>(g_.tiles_at);
    const float* inputs = local(g_.inputs_at) + chunk * g_.points * g_.input_point;
    float* products = local(g_.products_at);
    // Register tiles of nearly equal height, since a very short one is bound by latency.
    const Index stacks = ceil_div(count_, kTileRows), rows = count_ / stacks;
    const Index taller = count_ % stacks, in_taller = taller * (rows + 1);
    const auto* by_rows = kMultiply<> + ceil_div(g_.filters_in(panel), kLanes) - 1;
    Chain chain{nullptr, weights_of(panel, chunk), nullptr,
                nullptr, g_.channels_in(chunk),    g_.width,
                false};
    Prefetcher prefetcher(stacks);
    // It fetches once in two steps.
    prefetcher.step = ceil_div(2 * g_.width * kFloatBytes, stacks);
    for (Index phase = 0; phase < g_.phases; ++phase) {
      for (Index point = 0; point < g_.points; ++point, ++ends) {
        chain.inputs = inputs + point * g_.input_point;
        chain.end = runs + ends[0];
        do {
          chain.begin = chain.end;
          chain.end = min(chain.begin + g_.chain, runs + ends[1]);
          chain.adds = chunk > 0 || chain.begin != runs + ends[0];
          const bool last = chain.end == runs + ends[1];
          prefetcher.start_at(chain.weights, last ? g_.weight_point : chain.end->weights);
          if (taller) by_rows[rows * kPanelVectors](chain, list, taller, products, prefetcher);
          by_rows[(rows - 1) * kPanelVectors](chain, list + in_taller, stacks - taller,
                                              products + in_taller * g_.width, prefetcher);
        } while (chain.end != runs + ends[1]);
        chain.weights += g_.weight_point;
        products += g_.product_point;
      }
    }
  }

  void write_slice(Index panel, Index first) {
    const Axis& depth = axes_[kDepth];
    const Index filter = group_ * c_.filters + panel * g_.width + first;
    filters_ = min(kSlice, g_.filters_in(panel) - first);
    for (Index f = 0; f < filters_; f += kLanes) {
      const float* bias = call_.operands.bias;
      bias_[f / kLanes] = bias ? load_strided(bias + (filter + f) * c_.bias_channel,
                                              c_.bias_channel, lanes_left(filters_ - f))
                               : Floats{};
    }
    const Index phase_floats = g_.phases / depth.phases * g_.points * g_.product_point;
    const float* products = local(g_.products_at) + first;
    for (Index n = 0; n < box_.size[kImage]; ++n) {
      float* image = call_.operands.out + filter * c_.out_channel +
                     (box_.begin[kImage] + n) * axes_[kImage].out_stride;
      Index z = depth.first_output(box_.begin[kDepth]);
      for (Index i = 0; i < box_.size[kDepth]; ++i) {
        for (Index phase = 0; phase < depth.phases && z < depth.out; ++phase, ++z) {
          write_plane(products + phase * phase_floats, image + z * depth.out_stride);
        }
        products += tiles(kHeight) * tiles(kWidth) * g_.width;
      }
    }
  }

  void write_plane(const float* products, float* plane) {
    const Axis &height = axes_[kHeight], &width = axes_[kWidth];
    const Index floats = round_up(filters_, kLanes), across = tiles(kWidth), line = across * floats;
    const Index phase_floats = g_.points * g_.product_point, lines = width.phases * width.points;
    // As [row of the tile][phase and point of the width][tile].
    float* half = local(g_.scratch_at) + width.positions(box_.size[kWidth]) * width.phases * floats;
    const Pass down{across,   floats,       width.points * g_.product_point,
                    g_.width, lines * line, floats};
    for (Index tile = 0; tile < tiles(kHeight); ++tile, products += across * g_.width) {
      const Index top =
          height.first_output(box_.begin[kHeight] + tile / height.spacing) + tile % height.spacing;
      for (Index phase = 0; phase < height.phases; ++phase) {
        const float* source = products + phase * width.phases * phase_floats;
        for (Index j = 0; height.points > 1 && j < width.phases; ++j) {
          for (Index point = 0; point < width.points; ++point) {
            g_.down->output(source + j * phase_floats + point * g_.product_point,
                            half + (j * width.points + point) * line, down);
          }
        }
        for (Index i = 0; i < height.tile; ++i) {
          const Index y = top + i * height.spacing * height.phases + phase;
          if (y < 0 || y >= height.out) continue;
          float* row = plane + y * height.out_stride;
          height.points > 1 ? write_row(half + i * lines * line, line, floats, row)
                            : write_row(source, g_.product_point, g_.width, row);
        }
      }
    }
  }

  // The source lies as [phase][point][tile], with the last two strides given.
  void write_row(const float* source, Index point_stride, Index tile_stride, float* target) {
    const Axis& width = axes_[kWidth];
    const Index floats = round_up(filters_, kLanes), position = width.phases * floats;
    float* row = local(g_.scratch_at);
    const Index left = width.first_output(box_.begin[kWidth]), first = max<Index>(left, 0);
    const Index count =
        min(width.first_output(box_.begin[kWidth] + box_.size[kWidth]), width.out) - first;
    const Pass pass{box_.size[kWidth],
                    floats,
                    point_stride,
                    width.spacing * tile_stride,
                    width.spacing * position,
                    width.positions(1) * position};
    for (Index phase = 0; phase < width.phases; ++phase, source += width.points * point_stride) {
      if (width.points == 1) {
        finish(source, tile_stride, box_.size[kWidth], row + phase * floats, position);
        continue;
      }
      for (Index j = 0; j < width.spacing; ++j) {
        g_.across->output(source + j * tile_stride, row + j * position + phase * floats, pass);
      }
    }
    row += (first - left) * floats;
    if (width.points > 1) finish(row, floats, count, row, floats);
    c_.activation.bend(row, count * floats);
    write_lanes(row, floats, target + first * width.out_stride,
                {count, width.out_stride, filters_, c_.out_channel});
  }

  // Adds the bias and clamps.
  void finish(const float* sums, Index step, Index count, float* target, Index target_step) {
    const Activator activation = c_.activation;
    Peak peak = peak_;
    for (Index f = 0; f < filters_; f += kLanes) {
      const Floats bias = bias_[f / kLanes];
      for (Index x = 0; x < count; ++x) {
        const Floats sum = load(sums + x * step + f);
        peak.add(sum);
        store(target + x * target_step + f, activation.clamped(sum + bias));
      }
    }
    peak_ = peak;
  }

  const Call& call_;
  const Panels& g_;
  const Conv& c_;
  const Axis* axes_;
  const Index group_;
  const Box box_;
  const Index local_;
  Index count_ = 1;  // Tiles in the box.
  Peak peak_;
  // Of the slice that is being written.
  Index filters_;
  Floats bias_[kSlice / kLanes];
};

}  // namespace

int run_panels(const void* state, void* const* pointers) {
  const Panels& g = *static_cast<const Panels*>(state);
  const Workspace workspace(g.workspace());
  if (!workspace) return kOutOfMemory;
  Call call{g, Operands(pointers), workspace,
            Segments(g.conv, workspace.at<Segment>(g.segments_at)), nullptr};
  const float* w = call.operands.w;
  list_runs(g, call.segments, workspace.at<Run>(g.runs_at), workspace.at<Index>(g.ends_at));
  if (g.packs_first) {
    pack_all(g, call.segments, w, workspace.at<float>(g.shared_bytes + g.scratch_at),
             g.slot_bytes / kFloatBytes, workspace.at<float>(g.weights_at));
  }
  call.weights = g.conv.packed ? w : g.packs_first ? workspace.at<float>(g.weights_at) : nullptr;
  bool extreme = false;
  parallel_for(g.conv.threads, g.items(), [&](Index index, int slot) {
    if (g.points > 1 && __atomic_load_n(&extreme, __ATOMIC_RELAXED)) return;
    const Share panels(g.panels, g.panel_parts, index % g.panel_parts);
    if (!Item(call, index / g.panel_parts, slot).compute(panels)) {
      __atomic_store_n(&extreme, true, __ATOMIC_RELAXED);
    }
  });
  if (!extreme) return kDone;
  if (g.points > 1) return kDeclined;
  if (!g.conv.transposed) return kDone;
  return (g.conv.packed ? w[g.weight_floats()] : weights_are_finite(g.conv, w)) ? kDone : kDeclined;
}

}  // namespace heurcache::HC_ISA::conv_nd
