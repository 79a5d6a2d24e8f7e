// Average and adaptive pooling of float32, whose windows are ranges of rows and columns. The lanes
// hold channels, unless the input's rows are dense.
#include "pool/problem.h"
#include "runtime/workspace.h"
#include "simd/math.h"
#include "simd/nest.h"
#include "simd/sums.h"

namespace heurcache::HC_ISA {
namespace {

constexpr Index kChunkChannels = 256;

struct State {
  RangePoolProblem p;
  bool along_rows;
  Index chunk, chunks, slot_floats;  // An item of work is a row of results by a chunk of channels.
  Sharing sharing;
};

struct Range {
  Index first, count, counted;  // `counted` is this axis's factor of the divisor.

  HC_INLINE Range(const RangePoolProblem& p, int axis, Index result) {
    const Index size = p.x.shape[2 + axis], results = p.out.shape[2 + axis];
    const bool adaptive = p.window[axis] == 0;
    const Index begin =
        adaptive ? result * size / results : result * p.stride[axis] - p.padding[axis];
    const Index end = adaptive ? ceil_div((result + 1) * size, results)
                               : min(begin + p.window[axis], size + p.padding[axis]);
    first = max<Index>(begin, 0), count = min(end, size) - first;
    counted = p.counts_padding ? end - begin : count;
  }
};

template <bool kMaximum>
struct Reduction {
  static constexpr float kStart = kMaximum ? -kInfinity : 0;

  HC_INLINE static Floats join(Floats a, Floats b) { return kMaximum ? larger(a, b) : a + b; }
  HC_INLINE static float join(float a, float b) {
    return !kMaximum ? a + b : b > a || b != b ? b : a;
  }

  HC_INLINE static float factor(const RangePoolProblem& p, const Range& rows,
                                const Range& columns) {
    return kMaximum ? 1 : 1 / float(p.divisor ? p.divisor : rows.counted * columns.counted);
  }

  // Reduces a window for kVectors vectors of channels. Each row is summed apart, for accuracy.
  template <int kVectors>
  HC_INLINE static void window(const Index* in, const float* x, Index step, Index rows,
                               Index columns, int lanes, float factor, float* out, Index out_step) {
    Floats totals[kVectors], sums[kVectors];
    HC_UNROLL
    for (int v = 0; v < kVectors; ++v) totals[v] = splat(kStart);
    for (Index i = 0; i < rows; ++i) {
      const float* pixel = x + i * in[2];
      HC_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[v] = load_strided(pixel + v * kLanes, step, lanes);
      for (Index j = 1; j < columns; ++j) {
        pixel += in[3];
        HC_UNROLL
        for (int v = 0; v < kVectors; ++v)
          sums[v] = join(sums[v], load_strided(pixel + v * kLanes, step, lanes));
      }
      HC_UNROLL
      for (int v = 0; v < kVectors; ++v) totals[v] = join(totals[v], sums[v]);
    }
    HC_UNROLL
    for (int v = 0; v < kVectors; ++v)
      store_strided(out + v * kLanes, out_step, totals[v] * factor, lanes);
  }

  static void pool_pixels(const RangePoolProblem& p, const float* x, const Range& rows,
                          Index channels, float* out) {
    const Index *in = p.x.strides, *to = p.out.strides;
    const Index dense = in[1] == 1 && to[1] == 1 ? channels : 0;
    for (Index column = 0; column < p.out.shape[3]; ++column, out += to[3]) {
      const Range columns(p, 1, column);
      const float *corner = x + columns.first * in[3], scale = factor(p, rows, columns);
      Index c = 0;
      const auto take = [&](auto vectors) HC_LAMBDA {
        for (; c + vectors * kLanes <= dense; c += vectors * kLanes) {
          window<vectors>(in, corner + c, 1, rows.count, columns.count, kLanes, scale, out + c, 1);
        }
      };
      take(std::integral_constant<int, 4>{});
      take(std::integral_constant<int, 2>{});
      for (; c < channels; c += kLanes) {
        window<1>(in, corner + c * in[1], in[1], rows.count, columns.count,
                  lanes_left(channels - c), scale, out + c * to[1], to[1]);
      }
    }
  }

  // Reduces down the window into `line`, and then across that.
  static void pool_row(const RangePoolProblem& p, const float* x, const Range& rows, float* line,
                       float* out) {
    for_vectors(p.x.shape[3], [&](Index i, int lanes) HC_LAMBDA {
      Floats total = splat(kStart);
      for (Index y = 0; y < rows.count; ++y)
        total = join(total, load_strided(x + y * p.x.strides[2] + i, 1, lanes));
      store(line + i, total);
    });
    for (Index column = 0; column < p.out.shape[3]; ++column) {
      const Range columns(p, 1, column);
      float total = kStart;
      for (Index i = 0; i < columns.count; ++i) total = join(total, line[columns.first + i]);
      out[column * p.out.strides[3]] = total * factor(p, rows, columns);
    }
  }

  static int run(const void* state, void* const* operands) {
    const State& s = *static_cast<const State*>(state);
    const RangePoolProblem& p = s.p;
    const Workspace workspace(s.sharing.threads * s.slot_floats * sizeof(float));
    if (!workspace) return kOutOfMemory;
    const Index *in = p.x.strides, *to = p.out.strides;
    s.sharing.run([&](Index item, int slot) {
      const Index y = item % p.out.shape[2], first = (item /= p.out.shape[2]) % s.chunks * s.chunk;
      const Index image = item / s.chunks;
      const Range rows(p, 0, y);
      const float* x = static_cast<const float*>(operands[kPoolX]) + image * in[0] + first * in[1] +
                       rows.first * in[2];
      float* out =
          static_cast<float*>(operands[kPoolOut]) + image * to[0] + first * to[1] + y * to[2];
      if (s.along_rows)
        return pool_row(p, x, rows, workspace.at<float>() + slot * s.slot_floats, out);
      pool_pixels(p, x, rows, min(s.chunk, p.x.shape[1] - first), out);
    });
    return kDone;
  }
};

}  // namespace

const char* plan_range_pool_direct(const RangePoolProblem& p, const Options& options,
                                   NativeKernel& kernel) {
  if (!all_float32(p.x, p.out)) return kNeedsFloat32;
  State& s = kernel.emplace<State>();
  s.p = p;
  const Index channels = p.x.shape[1], lines = p.out.shape[0] * p.out.shape[2];
  s.along_rows = p.x.strides[3] == 1 && p.x.strides[1] != 1;
  const Index parts = ceil_div(options.threads, lines);
  s.chunk = s.along_rows ? 1
            : parts == 1 ? channels
                         : min(round_up(ceil_div(channels, parts), 16), kChunkChannels);
  s.chunks = ceil_div(channels, s.chunk);
  s.slot_floats = s.along_rows ? round_up(p.x.shape[3], 16) : 0;
  const double down = double(Range(p, 0, p.out.shape[2] / 2).count),
               across = double(Range(p, 1, p.out.shape[3] / 2).count);
  const double result = s.along_rows ? across * (down / kLanes + 2) + 10
                                     : (down * across + 2) * access_cycles(p.x.strides[1]) / kLanes;
  const double cycles = double(lines * p.out.shape[3]) * (double(channels) * result + 20);
  s.sharing = Sharing::of(lines * s.chunks, cycles, options, kernel);
  kernel.run = p.maximum ? Reduction<true>::run : Reduction<false>::run;
  kernel.workspace = s.sharing.threads * s.slot_floats * sizeof(float);
  return nullptr;
}

}  // namespace heurcache::HC_ISA
