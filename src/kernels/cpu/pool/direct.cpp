// Max pooling of float32. Where the input's rows are dense, vectors run along them: the maximum is
// taken down the window into a padded buffer, and then across it. In every other layout the lanes
// hold channels.
#include "pool/problem.h"
#include "runtime/workspace.h"
#include "simd/math.h"
#include "simd/nest.h"
#include "simd/strided.h"

namespace heurcache::HC_ISA {
namespace {

// Input columns under one block of results: the number aimed at, and the most that is buffered.
constexpr Index kBlockSpan = 512, kMaxSpan = 16 << 10;
// Rows in the buffer. With several, a row's stores have finished before it is read unaligned.
constexpr Index kBandRows = 8;

struct State {
  PoolProblem p;
  bool along_rows;
  // An item of work is a row of pixels; or, along rows, one plane's band of rows.
  Sharing sharing;
  Index bands, block_columns, pitch, slot_floats;
};

// The taps of one window that fall inside the input, along one axis.
struct Taps {
  Index first, count;  // `first` is a position in the input.

  HC_INLINE Taps(const PoolProblem& p, int axis, Index result)
      : first(result * p.stride[axis] - p.pad_before[axis]), count(p.window[axis]) {
    const Index step = p.dilation[axis], size = p.x.shape[2 + axis];
    if (first < 0) {
      const Index skipped = ceil_div(-first, step);
      first += skipped * step, count -= skipped;
    }
    if (first + (count - 1) * step >= size) count = ceil_div(max<Index>(size - first, 0), step);
    if (count <= 0 || first >= size) first = count = 0;
  }
};

HC_INLINE Floats minus_infinity() { return splat(-kInfinity); }

// The maxima of kVectors vectors over a grid of taps. `read` loads a vector at an offset.
template <int kVectors, class Read>
HC_INLINE void reduce(Index rows, Index row_step, Index columns, Index column_step,
                      const Read& read, Floats (&best)[kVectors]) {
  HC_UNROLL
  for (int v = 0; v < kVectors; ++v) best[v] = minus_infinity();
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < columns; ++j) {
      HC_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        best[v] = larger(best[v], read(i * row_step + j * column_step, v));
      }
    }
  }
}

// Reduces a grid of taps for each of `count` elements, which lie `source_step` and `target_step`
// apart.
HC_INLINE void reduce_line(const float* source, Index source_step, Index count, Index rows,
                           Index row_step, Index columns, Index column_step, float* target,
                           Index target_step) {
  constexpr int kVectors = 4;
  Index i = 0;
  if (source_step == 1 && target_step == 1) {
    const auto read = [&](Index at, int v) HC_LAMBDA { return load(source + i + at + v * kLanes); };
    for (; i + kVectors * kLanes <= count; i += kVectors * kLanes) {
      Floats best[kVectors];
      reduce(rows, row_step, columns, column_step, read, best);
      HC_UNROLL
      for (int v = 0; v < kVectors; ++v) store(target + i + v * kLanes, best[v]);
    }
  }
  for (; i < count; i += kLanes) {
    const int lanes = lanes_left(count - i);
    const auto read = [&](Index at, int) HC_LAMBDA {
      return load_strided(source + i * source_step + at, source_step, lanes);
    };
    Floats best[1];
    reduce(rows, row_step, columns, column_step, read, best);
    store_strided(target + i * target_step, target_step, best[0], lanes);
  }
}

void pool_pixels(const State& s, const float* x, float* out, Index item) {
  const PoolProblem& p = s.p;
  const Index *in = p.x.strides, *to = p.out.strides;
  const Index image = item / p.out.shape[2], y = item % p.out.shape[2];
  const Taps rows(p, 0, y);
  x += image * in[0] + rows.first * in[2];
  out += image * to[0] + y * to[2];
  for (Index column = 0; column < p.out.shape[3]; ++column) {
    const Taps columns(p, 1, column);
    reduce_line(x + columns.first * in[3], in[1], p.x.shape[1], rows.count, p.dilation[0] * in[2],
                columns.count, p.dilation[1] * in[3], out + column * to[3], to[1]);
  }
}

// How many input columns `results` neighbouring results reach.
HC_INLINE Index span_of(const PoolProblem& p, Index results) {
  return (results - 1) * p.stride[1] + (p.window[1] - 1) * p.dilation[1] + 1;
}

// Takes maxima across one row of the buffer, which may be read up to two vectors past its span.
HC_INLINE void reduce_across(const PoolProblem& p, const float* row, Index count, float* out) {
  const Index taps = p.window[1], dilation = p.dilation[1], out_step = p.out.strides[3];
  if (p.stride[1] != 2) {
    return reduce_line(row, p.stride[1], count, 1, 0, taps, dilation, out, out_step);
  }
  for (Index i = 0; i < count; i += kLanes) {
    const auto read = [&](Index at, int) HC_LAMBDA { return load_even(row + 2 * i + at); };
    Floats best[1];
    reduce(1, 0, taps, dilation, read, best);
    store_strided(out + i * out_step, out_step, best[0], lanes_left(count - i));
  }
}

void pool_band(const State& s, const float* x, float* out, Index item, float* buffer) {
  const PoolProblem& p = s.p;
  const Index *in = p.x.strides, *to = p.out.strides;
  const Index plane = item / s.bands, top = item % s.bands * kBandRows;
  const Index image = plane / p.x.shape[1], channel = plane % p.x.shape[1];
  const Index height = min(kBandRows, p.out.shape[2] - top);
  x += image * in[0] + channel * in[1];
  out += image * to[0] + channel * to[1] + top * to[2];
  for (Index left = 0; left < p.out.shape[3]; left += s.block_columns) {
    const Index count = min(s.block_columns, p.out.shape[3] - left), span = span_of(p, count);
    // The buffer's columns from `begin` to `end` lie inside the input.
    const Index start = left * p.stride[1] - p.pad_before[1];
    const Index begin = min(max<Index>(-start, 0), span);
    const Index end = max(min(p.x.shape[3] - start, span), begin);
    for (Index y = 0; y < height; ++y) {
      float* row = buffer + y * s.pitch;
      const Taps rows(p, 0, top + y);
      for (Index i = 0; i < begin; i += kLanes) store(row + i, minus_infinity());
      if (begin < end) {
        reduce_line(x + rows.first * in[2] + start + begin, 1, end - begin, 1, 0, rows.count,
                    p.dilation[0] * in[2], row + begin, 1);
      }
      for (Index i = end; i < span; i += kLanes) store(row + i, minus_infinity());
    }
    for (Index y = 0; y < height; ++y) {
      reduce_across(p, buffer + y * s.pitch, count, out + y * to[2] + left * to[3]);
    }
  }
}

int run(const void* state, void* const* operands) {
  const State& s = *static_cast<const State*>(state);
  const float* x = static_cast<const float*>(operands[kPoolX]);
  float* out = static_cast<float*>(operands[kPoolOut]);
  const Workspace workspace(s.sharing.threads * s.slot_floats * sizeof(float));
  if (!workspace) return kOutOfMemory;
  s.sharing.run([&](Index item, int slot) {
    float* buffer = workspace.at<float>() + slot * s.slot_floats;
    s.along_rows ? pool_band(s, x, out, item, buffer) : pool_pixels(s, x, out, item);
  });
  return kDone;
}

double count_cycles(const State& s) {
  const PoolProblem& p = s.p;
  const auto vectors = [](Index count) { return double(ceil_div(count, kLanes)); };
  const Index channels = p.x.shape[1], width = p.out.shape[3];
  const double rows = double(p.out.shape[0] * p.out.shape[2]);
  const double down = double(min(p.window[0], p.x.shape[2])), across = double(p.window[1]);
  if (!s.along_rows) {
    const double vector =
        down * across * access_cycles(p.x.strides[1]) + access_cycles(p.out.strides[1]);
    return rows * double(width) * (vectors(channels) * vector + 15);
  }
  const double vector = across * (p.stride[1] == 2 ? 3 : access_cycles(p.stride[1])) +
                        access_cycles(p.out.strides[3]);
  return rows * double(channels) *
         (vectors(span_of(p, width)) * (down + 1) * access_cycles(1) + vectors(width) * vector +
          30);
}

}  // namespace

const char* plan_max_pool_direct(const PoolProblem& p, const Options& options,
                                 NativeKernel& kernel) {
  if (!all_float32(p.x, p.out)) return kNeedsFloat32;
  State& s = kernel.emplace<State>();
  s.p = p;
  s.block_columns = min(round_up(ceil_div(kBlockSpan, p.stride[1]), kLanes), p.out.shape[3]);
  const Index span = span_of(p, s.block_columns);
  const bool channels_last = p.x.strides[1] == 1 && p.x.shape[1] > 1;
  s.along_rows = p.x.strides[3] == 1 && !channels_last && span <= kMaxSpan;
  Index items = p.out.shape[0] * p.out.shape[2];
  if (s.along_rows) {
    s.bands = ceil_div(p.out.shape[2], kBandRows);
    items = p.out.shape[0] * p.out.shape[1] * s.bands;
    s.pitch = round_up(span + 2 * kLanes, 16);
    s.slot_floats = kBandRows * s.pitch;
  }
  s.sharing = Sharing::of(items, count_cycles(s), options, kernel);
  kernel.run = run;
  kernel.workspace = s.sharing.threads * s.slot_floats * sizeof(float);
  return nullptr;
}

}  // namespace heurcache::HC_ISA
