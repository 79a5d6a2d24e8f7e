#include "conv/winograd.h"

#include "conv/staging.h"
#include "conv/weights.h"
#include "runtime/thread_pool.h"
#include "runtime/workspace.h"

namespace heurcache::HC_ISA::conv {
namespace {

// One position's product for one register tile.
template <int kRows, int kVectors>
HC_INLINE void multiply_stack(const Winograd& g, const float* inputs, const float* weights,
                              float* products, Prefetcher& ahead) {
  const Index stride = g.product_stride, vectors = g.runs * g.run_vectors;
  const Index rest = g.run_length % kLanes;
  Index partial = rest ? g.run_vectors - 1 : -1;  // The next vector that is not full.
  for (Index v = 0; v < vectors;) {
    const bool first_chain = v == 0;
    RegisterTile<kRows, kVectors> tile;
    const auto add_lane = [&](Index lane) HC_LAMBDA {
      ahead.fetch_densely();
      tile.add(weights + lane * kPanel,
               [&](int row) HC_LAMBDA { return inputs[row * kLanes + lane]; });
    };
    for (const Index end = min(v + g.chain_vectors, vectors); v < end; ++v, inputs += kInputStep) {
      if (v != partial) {
#pragma GCC unroll 4
        for (Index lane = 0; lane < kLanes; ++lane) add_lane(lane);
        weights += kLanes * kPanel;
      } else {
        for (Index lane = 0; lane < rest; ++lane) add_lane(lane);
        weights += rest * kPanel;
        partial += g.run_vectors;
      }
    }
    float* target = products;
    HC_UNROLL
    for (int row = 0; row < kRows; ++row, target += stride) {
      HC_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        const Floats sum = tile.sums[row][i];
        store(target + i * kLanes, first_chain ? sum : sum + load(target + i * kLanes));
      }
    }
  }
}

template <int kRows, int kVectors>
void multiply(const Winograd& g, Index stacks, const float* inputs, const float* weights,
              float* products, Prefetcher& prefetcher) {
  Prefetcher ahead = prefetcher;
  for (; stacks > 0; --stacks, inputs += g.stack_stride, products += kRows * g.product_stride) {
    multiply_stack<kRows, kVectors>(g, inputs, weights, products, ahead);
  }
  prefetcher = ahead;
}

template <int kVectors>
constexpr decltype(&multiply<1, 1>) kMultiply[kTileRows] = {
    multiply<1, kVectors>, multiply<2, kVectors>, multiply<3, kVectors>,
    multiply<4, kVectors>, multiply<5, kVectors>, multiply<6, kVectors>};

// Writes one panel as [position][row phase][column phase][channel][kPanel].
void pack_panel(const Winograd& g, const float* w, Index panel, float* raw, float* target) {
  const Conv& c = g.conv;
  const Index taps = g.scheme->taps, phase_floats = c.group_channels() * kPanel;
  gather_filters(c, w, g.first_filter(panel), g.filters_in(panel), kPanel, raw, kPanel);
  for (Index phase = 0; phase < c.rows.stride * c.columns.stride; ++phase) {
    const float* sources[kMaxPoints * kMaxPoints];
    for (Index tap = 0; tap < taps * taps; ++tap) {
      const Index row = tap / taps * c.rows.stride + phase / c.columns.stride;
      const Index column = tap % taps * c.columns.stride + phase % c.columns.stride;
      const bool exists = row < c.rows.taps && column < c.columns.taps;
      sources[tap] = exists ? raw + (row * c.columns.taps + column) * g.tap_floats() : nullptr;
    }
    g.scheme->filter(sources, phase_floats / kLanes, target + phase * phase_floats,
                     g.position_floats());
  }
}

// Neighbouring tiles in one row of tiles. It sees its lattice as a whole, undilated convolution.
struct Strip {
  const Conv& conv;
  const Operands& operands;
  Index image, row, column;  // Of its first output.
  Index first, count;        // Tiles, counted within the block.
};

// Narrows one axis to the outputs `phase` modulo the dilation, and to the inputs that they read.
void select_lattice(Conv& c, Operands& operands, Axis& axis, Index Strides::* along, Index phase) {
  const Index step = axis.dilation;
  const Index pad = ceil_div(max<Index>(axis.pad - phase, 0), step);
  const Index first_input = phase - axis.pad + pad * step;
  axis = {ceil_div(max<Index>(axis.in - first_input, 0), step),
          ceil_div(axis.out - phase, step),
          axis.taps,
          1,
          1,
          pad};
  if (axis.in > 0) operands.x += first_input * (c.x.*along);
  if (c.has_bias) operands.bias += phase * (c.bias.*along);
  if (c.has_z) operands.z += phase * (c.z.*along);
  operands.out += phase * (c.out.*along);
  c.x.*along *= step;
  c.bias.*along *= step;
  c.z.*along *= step;
  c.out.*along *= step;
}

// Consecutive tiles of one group, divided into stacks of nearly equal height.
class Block {
 public:
  Block(const Winograd& g, const Operands& operands, Index group, Share tiles, const float* zeros,
        float* inputs)
      : g_(g),
        operands_(operands),
        channel_(group * g.conv.group_channels()),
        tiles_(tiles),
        stacks_(ceil_div(tiles.size, kTileRows)),
        height_(tiles.size / stacks_),
        taller_(tiles.size % stacks_),
        zeros_(zeros),
        inputs_(inputs) {}

  void transform_inputs(Index first, Index count, float* local) const {
    for_each_strip(first, count, [&](const Strip& strip) {
      g_.staged ? transform_staged(strip, local + g_.strip_at) : transform_in_place(strip);
    });
  }

  // Returns whether the results can be trusted. A NaN or an infinity in the input, the weights or
  // any step between reaches some result. The sum of squares shows it, and also overflows long
  // before a direct sum could.
  bool compute_panel(Index panel, const float* weights, float* local) const {
    float* products = local + g_.products_at;
    multiply_all(weights, products, g_.filters_in(panel) <= kPanel / 2);
    Floats squares{};
    for_each_strip(0, tiles_.size, [&](const Strip& strip) {
      squares += write_strip(strip, panel, products, local + g_.sums_at);
    });
    return sum_lanes(squares) < __builtin_inff();
  }

 private:
  template <class Visit>
  void for_each_strip(Index first, Index count, const Visit& visit) const {
    for (const Index end = first + count; first < end; first += count) {
      const Index tile = tiles_.begin + first;
      const Index line = tile / g_.tiles_across, across = tile % g_.tiles_across;
      count = min(g_.tiles_across - across, end - first);
      const Index lattice = line / g_.tiles_down,
                  row = line % g_.tiles_down * g_.scheme->tile_rows();
      const Index column = across * g_.scheme->tile_columns();
      if (g_.conv.rows.dilation * g_.conv.columns.dilation == 1) {
        visit(Strip{g_.conv, operands_, lattice, row, column, first, count});
        continue;
      }
      Conv c = g_.conv;
      Operands operands = operands_;
      const Index rest = lattice / g_.lattices_across;
      select_lattice(c, operands, c.columns, &Strides::column, lattice % g_.lattices_across);
      select_lattice(c, operands, c.rows, &Strides::row, rest % g_.lattices_down);
      visit(Strip{c, operands, rest / g_.lattices_down, row, column, first, count});
    }
  }

  float* inputs_of(Index tile) const {
    const Index in_taller = taller_ * (height_ + 1);
    const Index stack = tile < in_taller ? tile / (height_ + 1) : (tile - taller_) / height_;
    return inputs_ + stack * g_.stack_stride + (tile - first_of(stack)) * kLanes;
  }

  Index first_of(Index stack) const { return stack * height_ + min(stack, taller_); }

  void transform_in_place(const Strip& strip) const {
    const Conv& c = strip.conv;
    const Scheme& s = *g_.scheme;
    const Index vectors = c.group_channels() / kLanes;
    for (Index t = 0; t < strip.count; ++t) {
      const Index top = strip.row * c.rows.stride - c.rows.pad;
      const Index left = (strip.column + t * s.tile_columns()) * c.columns.stride - c.columns.pad;
      float* target = inputs_of(strip.first + t);
      for (Index y = top; y < top + c.rows.stride; ++y) {
        for (Index x = left; x < left + c.columns.stride; ++x, target += vectors * kInputStep) {
          const float* pixels[kMaxPoints * kMaxPoints];
          locate(strip, y, x, pixels);
          s.input(pixels, 0, vectors, target, g_.position_stride);
        }
      }
    }
  }

  void locate(const Strip& strip, Index top, Index left, const float** pixels) const {
    const Conv& c = strip.conv;
    for (Index i = 0, row = top; i < g_.scheme->row_points; ++i, row += c.rows.stride) {
      const std::uint64_t width = row >= 0 && row < c.rows.in ? c.columns.in : 0;
      const Index start = c.x.at(strip.image, channel_, row, 0);
      for (Index j = 0, x = left; j < g_.scheme->column_points; ++j, x += c.columns.stride) {
        *pixels++ = std::uint64_t(x) < width ? strip.operands.x + (start + x * c.x.column) : zeros_;
      }
    }
  }

  // Staged pixels adjoin, so the column phases of a row are one run of channels. Lanes past a run's
  // end are transformed too, but never multiplied.
  void transform_staged(const Strip& strip, float* staged) const {
    const Conv& c = strip.conv;
    const Scheme& s = *g_.scheme;
    const Window window{strip.image,
                        channel_,
                        c.group_channels(),
                        strip.row * c.rows.stride - c.rows.pad,
                        s.row_points * c.rows.stride,
                        strip.column * c.columns.stride - c.columns.pad,
                        g_.strip_columns(strip.count)};
    const Index row_stride = window.columns * c.group_channels(),
                run = c.columns.stride * c.group_channels();
    const Index vectors = ceil_div(run, kLanes);
    stage(c, strip.operands, window, staged, c.group_channels(), row_stride);
    for (Index phase = 0; phase < c.rows.stride; ++phase) {
      const float* pixels[kMaxPoints * kMaxPoints];
      for (Index i = 0; i < s.row_points; ++i) {
        for (Index j = 0; j < s.column_points; ++j) {
          pixels[i * s.column_points + j] =
              staged + (i * c.rows.stride + phase) * row_stride + j * run;
        }
      }
      for (Index t = 0; t < strip.count; ++t) {
        float* target = inputs_of(strip.first + t) + phase * vectors * kInputStep;
        s.input(pixels, t * s.tile_columns() * run, vectors, target, g_.position_stride);
      }
    }
  }

  void multiply_all(const float* weights, float* products, bool half) const {
    const auto* by_rows = half ? kMultiply<kPanelVectors / 2> : kMultiply<kPanelVectors>;
    const Index step = g_.position_floats();
    // A single stack reads each weight once, so a short prefetch distance is enough.
    const Index distance = stacks_ == 1 ? 1024 : step;
    const Index shorter_inputs = taller_ * g_.stack_stride;
    const Index shorter_products = first_of(taller_) * g_.product_stride;
    const float* inputs = inputs_;
    Prefetcher prefetcher(stacks_);
    for (Index position = g_.scheme->positions(); position > 0; --position) {
      prefetcher.start_at(weights, distance);
      if (taller_) by_rows[height_](g_, taller_, inputs, weights, products, prefetcher);
      by_rows[height_ - 1](g_, stacks_ - taller_, inputs + shorter_inputs, weights,
                           products + shorter_products, prefetcher);
      inputs += g_.position_stride;
      weights += step;
      products += kPanel;
    }
  }

  Floats write_strip(const Strip& strip, Index panel, const float* products, float* sums) const {
    const Conv& c = strip.conv;
    const Scheme& s = *g_.scheme;
    const Index filter = g_.first_filter(panel), filters = g_.filters_in(panel);
    const Index rows = min(s.tile_rows(), c.rows.out - strip.row), width = s.tile_columns();
    const Index columns = min(strip.count * width, c.columns.out - strip.column);
    if (rows <= 0 || columns <= 0) return Floats{};  // Past the edge of a smaller lattice.
    const bool in_place = g_.writes_in_place && filters % kLanes == 0;
    TileSink t{
        Sink::to_buffer(sums),         columns * kPanel, kPanel, c.z.row, c.z.column, int(rows), 0,
        int(ceil_div(filters, kLanes))};
    if (in_place) {
      t.sink = Sink::to_output(c, strip.operands, filter);
      t.sink.out += c.out.at(strip.image, 0, strip.row, strip.column);
      if (t.sink.z) t.sink.z += c.z.at(strip.image, 0, strip.row, strip.column);
      t.out_row = c.out.row;
      t.out_column = c.out.column;
    }
    Floats squares{};
    for (Index i = 0; i < strip.count; ++i) {
      t.columns = int(min(width, columns - i * width));
      squares += s.output(products + (strip.first + i) * g_.product_stride, t);
      for (Index y = 0; y < rows; ++y) {
        t.sink.activation.bend(t.sink.out + y * t.out_row, filters, t.columns, t.out_column);
      }
      t.sink.out += width * t.out_column;
      if (t.sink.z) t.sink.z += width * t.z_column;
    }
    if (!in_place) {
      const Patch patch{strip.image, filter, filters, strip.row, rows, strip.column, columns};
      finish(c, strip.operands, patch, sums, kPanel, columns * kPanel);
    }
    return squares;
  }

  const Winograd& g_;
  const Operands& operands_;
  Index channel_;
  Share tiles_;
  Index stacks_, height_, taller_;  // The first `taller_` stacks have one more tile.
  const float* zeros_;
  float* inputs_;
};

class Call {
 public:
  Call(const Winograd& g, void* const* pointers, float* workspace)
      : g_(g), operands_(g.conv, pointers), shared_(workspace) {}

  int run() {
    fill_zero(shared_ + g_.zeros_at, g_.staged ? 0 : g_.conv.group_channels());
    if (g_.packs_first) {
      parallel_for(g_.conv.threads, g_.all_panels(), [&](Index panel, int slot) {
        pack_panel(g_, operands_.w, panel, local(slot) + g_.raw_at,
                   shared_ + g_.weights_at + panel * g_.panel_floats());
      });
    }
    g_.shares_input ? split_panels() : split_blocks();
    return declined_ ? kDeclined : kDone;
  }

 private:
  float* local(int slot) const { return shared_ + g_.shared_floats + slot * g_.slot_floats; }

  void split_blocks() {
    parallel_for(g_.conv.threads, g_.conv.groups * g_.blocks, [&](Index index, int slot) {
      if (__atomic_load_n(&declined_, __ATOMIC_RELAXED)) return;
      const Share tiles(g_.tiles, g_.blocks, index % g_.blocks);
      const Index group = index / g_.blocks;
      const Block block(g_, operands_, group, tiles, shared_ + g_.zeros_at,
                        local(slot) + g_.inputs_at);
      block.transform_inputs(0, tiles.size, local(slot));
      for (Index panel = 0; panel < g_.panels; ++panel)
        compute(block, group * g_.panels + panel, slot);
    });
  }

  void split_panels() {
    const Block block(g_, operands_, 0, Share(g_.tiles, 1, 0), shared_ + g_.zeros_at,
                      shared_ + g_.inputs_at);
    // Whole stacks, so that no two threads write to one cache line.
    const Index stacks = ceil_div(g_.tiles, kTileRows), parts = min<Index>(stacks, g_.conv.threads);
    parallel_for(g_.conv.threads, parts, [&](Index part, int slot) {
      const Share some(stacks, parts, part);
      const Index first = Share(g_.tiles, stacks, some.begin).begin;
      const Index end = Share(g_.tiles, stacks, some.begin + some.size).begin;
      block.transform_inputs(first, end - first, local(slot));
    });
    parallel_for(g_.conv.threads, g_.panels,
                 [&](Index panel, int slot) { compute(block, panel, slot); });
  }

  const float* weights_of(Index panel, int slot) const {
    if (g_.conv.packed) return operands_.w + panel * g_.panel_floats();
    if (g_.packs_first) return shared_ + g_.weights_at + panel * g_.panel_floats();
    pack_panel(g_, operands_.w, panel, local(slot) + g_.raw_at, local(slot) + g_.panel_at);
    return local(slot) + g_.panel_at;
  }

  void compute(const Block& block, Index panel, int slot) {
    if (!block.compute_panel(panel, weights_of(panel, slot), local(slot))) {
      __atomic_store_n(&declined_, true, __ATOMIC_RELAXED);
    }
  }

  const Winograd& g_;
  const Operands operands_;
  float* shared_;
  bool declined_ = false;
};

}  // namespace

int run_winograd(const void* state, void* const* operands) {
  const Winograd& g = *static_cast<const Winograd*>(state);
  const Workspace workspace(g.workspace());
  return workspace ? Call(g, operands, workspace.at<float>()).run() : kOutOfMemory;
}

int pack_winograd(const void* state, void* const* operands) {
  const Winograd& g = *static_cast<const Winograd*>(state);
  const Workspace workspace(g.conv.threads * g.raw_floats() * kFloatBytes);
  if (!workspace) return kOutOfMemory;
  parallel_for(g.conv.threads, g.all_panels(), [&](Index panel, int slot) {
    pack_panel(g, static_cast<const float*>(operands[kPackSource]), panel,
               workspace.at<float>() + slot * g.raw_floats(),
               static_cast<float*>(operands[kPackTarget]) + panel * g.panel_floats());
  });
  return kDone;
}

}  // namespace heurcache::HC_ISA::conv
