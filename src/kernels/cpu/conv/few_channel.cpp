// Direct sums with neighbouring pixels in the lanes, for groups with too few filters to fill them.
//
// The input is staged as padded planes, one for each channel and each phase of the stride. Every
// term of a sum is then at a fixed offset from its output, and a band of rows is one long line.
#include "conv/cost.h"
#include "conv/epilogue.h"
#include "conv/staging.h"
#include "micro/register_tile.h"
#include "runtime/thread_pool.h"
#include "runtime/workspace.h"
#include "simd/strided.h"

namespace heurcache::HC_ISA {
namespace conv {
namespace {

constexpr Index kMaxGroupFilters = 32;
constexpr int kTileFilters = 4;
constexpr int kTileVectors[kTileFilters] = {8, 4, 3, 3};  // By the number of filters.
constexpr Index kOverrun = 8 * kLanes;  // The most that a tile passes a line's end.

struct Term {
  Index input, weight;
};

struct Planar {
  Conv conv;
  Index depth;
  Index row_phases, column_phases;
  // An item of work is one group of one image, in a band of rows by a block of columns.
  Index bands, column_blocks;
  Index pitch, plane_rows, plane_stride, sums_stride;
  Index shared_floats, sums_at, slot_floats;

  Index planes() const { return row_phases * column_phases * conv.group_channels(); }
  Index items() const { return conv.batch * conv.groups * bands * column_blocks; }
  Index workspace() const { return (shared_floats + conv.threads * slot_floats) * kFloatBytes; }
};

// How many more rows or columns a plane has than the output.
Index margin(const Axis& axis) { return (axis.span(1) - 1) / axis.stride; }

template <int kFilters>
void convolve(const Planar& g, const Term* terms, const float* planes, const float* w, Index length,
              float* sums) {
  constexpr int kVectors = kTileVectors[kFilters - 1];
  const Index filter_stride = g.conv.w.image;
  for (Index first = 0; first < length; first += kVectors * kLanes) {
    RegisterTile<kFilters, kVectors> tile;
    for (const Term* term = terms; term < terms + g.depth; ++term) {
      tile.add(planes + first + term->input,
               [&](int f) HC_LAMBDA { return w[f * filter_stride + term->weight]; });
    }
    HC_UNROLL
    for (int i = 0; i < kFilters * kVectors; ++i) {
      const int f = i / kVectors, v = i % kVectors;
      store(sums + f * g.sums_stride + first + v * kLanes, tile.sums[f][v]);
    }
  }
}

constexpr decltype(&convolve<1>) kConvolve[kTileFilters] = {convolve<1>, convolve<2>, convolve<3>,
                                                            convolve<4>};

void list_terms(const Planar& g, Term* term) {
  const Conv& c = g.conv;
  for (Index i = 0; i < c.rows.taps; ++i) {
    for (Index j = 0; j < c.columns.taps; ++j) {
      const Index y = i * c.rows.dilation, x = j * c.columns.dilation;
      const Index phase = y % c.rows.stride * g.column_phases + x % c.columns.stride;
      const Index offset = y / c.rows.stride * g.pitch + x / c.columns.stride;
      for (Index channel = 0; channel < c.group_channels(); ++channel) {
        term[channel * c.taps() + i * c.columns.taps + j] = {
            (phase * c.group_channels() + channel) * g.plane_stride + offset,
            c.w_origin + c.w.at(0, channel, i, j)};
      }
    }
  }
}

// Copies `count` pixels, `step` apart, to one row of each channel's plane. Up to a vector of zeros
// or repeats follows each row.
void copy_row(const float* source, Index step, Index count, Index channel_stride, Index channels,
              float* target, Index plane_stride) {
  if (channel_stride == 1 && channels > 2 && step != 1) {
    for (Index c = 0; c < channels; c += kLanes) {
      const int lanes = lanes_left(channels - c);
      for (Index p = 0; p < count; p += kLanes) {
        Floats square[kLanes];
        load_transposed(source + p * step + c, step, lanes_left(count - p), lanes, square);
        HC_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          if (i < lanes) store(target + (c + i) * plane_stride + p, square[i]);
        }
      }
    }
    return;
  }
  for (Index c = 0; c < channels; ++c, source += channel_stride, target += plane_stride) {
    Index p = 0;
    for (; step == 1 && p + kLanes <= count; p += kLanes) store(target + p, load(source + p));
    for (; step == 2 && p + kLanes < count; p += kLanes) {
      store(target + p, load_even(source + 2 * p));
    }
    for (; p < count; p += kLanes) {
      store(target + p, load_strided(source + p * step, step, lanes_left(count - p)));
    }
  }
}

// Stores whole vectors, so it may clear up to a vector more.
void clear(float* target, Index count, Index channels, Index plane_stride) {
  for (Index i = 0; i < count; i += kLanes) {
    for (Index c = 0; c < channels; ++c) store(target + c * plane_stride + i, Floats{});
  }
}

// Fills one phase's planes, whose first element is the input's (top, left).
void stage_phase(const Planar& g, const float* x, Index top, Index left, Index rows,
                 float* planes) {
  const Conv& c = g.conv;
  const Index channels = c.group_channels(), stride = c.columns.stride;
  const Index begin = min(ceil_div(max<Index>(-left, 0), stride), g.pitch);
  const Index end = min(ceil_div(max<Index>(c.columns.in - left, 0), stride), g.pitch);
  for (Index i = 0, row = top; i < rows; ++i, row += c.rows.stride, planes += g.pitch) {
    if (row < 0 || row >= c.rows.in || end <= begin) {
      clear(planes, g.pitch, channels, g.plane_stride);
      continue;
    }
    clear(planes, begin, channels, g.plane_stride);
    copy_row(x + c.x.at(0, 0, row, left + begin * stride), stride * c.x.column, end - begin,
             c.x.channel, channels, planes + begin, g.plane_stride);
    clear(planes + end, g.pitch - end, channels, g.plane_stride);
  }
  // A tile reads past the end and discards those sums. Stale values there could be subnormals,
  // which are slow.
  clear(planes, kOverrun, channels, g.plane_stride);
}

void compute_item(const Planar& g, const Operands& operands, const Term* terms, Index item,
                  float* local) {
  const Conv& c = g.conv;
  const Index group = item % c.groups;
  const Share columns(c.columns.out, g.column_blocks, (item /= c.groups) % g.column_blocks);
  const Share band(c.rows.out, g.bands, (item /= g.column_blocks) % g.bands);
  const Index image = item / g.bands;
  for (Index phase = 0; phase < g.row_phases * g.column_phases; ++phase) {
    stage_phase(g, operands.x + c.x.at(image, group * c.group_channels(), 0, 0),
                band.begin * c.rows.stride - c.rows.pad + phase / g.column_phases,
                columns.begin * c.columns.stride - c.columns.pad + phase % g.column_phases,
                band.size + margin(c.rows), local + phase * c.group_channels() * g.plane_stride);
  }
  float* sums = local + g.sums_at;
  const Index length = (band.size - 1) * g.pitch + columns.size;
  const Index tiles = ceil_div(c.group_filters(), kTileFilters);
  for (Index tile = 0; tile < tiles; ++tile) {
    const Share filters(c.group_filters(), tiles, tile);
    const Index filter = group * c.group_filters() + filters.begin;
    kConvolve[filters.size - 1](g, terms, local, operands.w + filter * c.w.image, length, sums);
    const Patch patch{image,     filter,        filters.size, band.begin,
                      band.size, columns.begin, columns.size};
    finish_planes(c, operands, patch, sums, g.sums_stride, g.pitch);
  }
}

int run(const void* state, void* const* pointers) {
  const Planar& g = *static_cast<const Planar*>(state);
  const Operands operands(g.conv, pointers);
  const Workspace workspace(g.workspace());
  if (!workspace) return kOutOfMemory;
  list_terms(g, workspace.at<Term>());
  const Index parts = min<Index>(g.items(), 16 * g.conv.threads);
  parallel_for(g.conv.threads, parts, [&](Index part, int slot) {
    float* local = workspace.at<float>() + g.shared_floats + slot * g.slot_floats;
    const Share items(g.items(), parts, part);
    for (Index item = items.begin; item < items.begin + items.size && !interrupted(); ++item) {
      compute_item(g, operands, workspace.at<Term>(), item, local);
    }
  });
  return kDone;
}

void choose_blocks(Planar& g) {
  const Conv& c = g.conv;
  // Aim at the first-level cache, unless the margins would then outweigh the band.
  const Index wanted = near_bytes() / kFloatBytes;
  g.column_blocks = ceil_div(c.columns.out, g.planes() > 16 ? 128 : 512);
  g.pitch = ceil_div(c.columns.out, g.column_blocks) + margin(c.columns);
  const Index fitting = wanted / ((g.planes() + min<Index>(c.group_filters(), 4)) * g.pitch);
  g.bands = ceil_div(c.rows.out, max(fitting, 4 * margin(c.rows) + 1));
  g.bands =
      min(max(g.bands, ceil_div(c.threads, c.batch * c.groups * g.column_blocks)), c.rows.out);
  const Index rows = ceil_div(c.rows.out, g.bands);
  g.plane_rows = rows + margin(c.rows);
  // An odd number of lines spreads the planes over all sets of the cache.
  g.plane_stride = (ceil_div(g.plane_rows * g.pitch + kOverrun, kLineFloats) | 1) * kLineFloats;
  g.sums_stride = round_up(rows * g.pitch + kOverrun, kLineFloats);
}

double count_cycles(const Planar& g) {
  const Conv& c = g.conv;
  const Index tiles = ceil_div(c.group_filters(), kTileFilters);
  const Index filters = ceil_div(c.group_filters(), tiles), vectors = kTileVectors[filters - 1];
  const Index rows = g.plane_rows - margin(c.rows);
  const double step = max(1.1 * step_cycles(double(filters * vectors)), 0.9 * double(vectors));
  const double steps = double(tiles * ceil_div(rows * g.pitch, vectors * kLanes));
  const double row_vectors = double(ceil_div(g.pitch, kLanes));
  const Index x_step = c.columns.stride * c.x.column;
  const bool transposed = c.x.channel == 1 && c.group_channels() > 2;
  const double copy =
      x_step == 1  ? 2
      : transposed ? 5.0 * double(round_up(c.group_channels(), kLanes)) / double(c.group_channels())
      : x_step == 2 ? 4
                    : 2 * kLanes;
  const double write = c.out.column == 1 ? 2.5 : 2 * kLanes;
  return double(g.items()) * (steps * (double(g.depth) * step + 20) + 200 +
                              double(g.planes() * g.plane_rows) * (row_vectors * copy + 15) +
                              double(c.group_filters() * rows) * (row_vectors * write + 15));
}

}  // namespace
}  // namespace conv

const char* plan_conv_few_channel(const ConvProblem& problem, const Options& options,
                                  NativeKernel& kernel) {
  using namespace conv;
  Planar& g = kernel.emplace<Planar>();
  Conv& c = g.conv;
  if (const char* refusal = describe(problem, options, c)) return refusal;
  if (c.group_filters() > kMaxGroupFilters) return "needs at most 32 output channels in a group";
  g.depth = c.taps() * c.group_channels();
  g.row_phases = min(c.rows.stride, c.rows.span(1));
  g.column_phases = min(c.columns.stride, c.columns.span(1));
  c.threads = useful_threads(double(c.pixels()) * double(c.filters * g.depth) / kLanes, c.threads,
                             kMultipliesPerThread);
  choose_blocks(g);
  Arena<float> local;
  local.take(g.planes() * g.plane_stride);
  g.sums_at = local.take(kTileFilters * g.sums_stride);
  g.slot_floats = local.size;
  g.shared_floats = round_up(g.depth * Index{sizeof(Term)} / kFloatBytes, kLineFloats);
  kernel.run = run;
  kernel.workspace = g.workspace();
  kernel.estimate = estimate_seconds(count_cycles(g), c.threads, g.items());
  return nullptr;
}

}  // namespace heurcache::HC_ISA
