// An image filter by direct sums, with vectors along the rows. Padded copies of the input's rows
// are kept in a ring buffer, and each vector that is loaded is used for up to three rows of the
// result.
#include "conv/filter/planes.h"
#include "runtime/thread_pool.h"
#include "runtime/workspace.h"

namespace heurcache::HC_ISA {
namespace {

constexpr int kRows = 3;
constexpr int kVectors = 4;
// A single row needs more vectors to keep the adders busy.
constexpr int kRowVectors = 8;
constexpr Index kStripBytes = 8 << 10;

struct State {
  ConvProblem p;
  int threads;
  bool shares_rows;  // Whether neighbouring results read neighbouring rows.
  bool in_place;     // Whether sums are stored straight into the result.
  Index strip, strips, band, bands;
  // A row in the ring is split by column modulo the stride, so that each tap reads neighbours.
  Index phases, span, pitch, ring;
  Index kernel_at, offsets_at, held_at, rows_at, sums_at, slot_bytes;
};

template <class T>
struct Window {
  const T* const* rows;
  const T* kernel;
  const Index* offsets;
  Index height, width;
  // The input rows that are copied next, if they are worth fetching during the arithmetic.
  const T* ahead;
  Index ahead_pitch;
};

// Adds one input row into the result's rows from kFirst to kLast.
template <int kSide, int kFirst, int kLast, class T, int kHigh, int kWide>
HC_INLINE void add_row(Vector<T> (&sums)[kHigh][kWide], const Window<T>& w, Index y, Index x) {
  const T *row = w.rows[y] + x, *taps[kHigh];
  HC_UNROLL
  for (int r = kFirst; r <= kLast; ++r) taps[r] = w.kernel + (y - r) * (kSide ? kSide : w.width);
  const auto add_tap = [&](Index tap, const T* source) HC_LAMBDA {
    HC_UNROLL
    for (int v = 0; v < kWide; ++v) {
      Vector<T> pixels = load(source + v * kLanesOf<T>);
#if defined(__AVX2__) && HC_VECTOR_BYTES == 32
      asm("" : "+x"(pixels));  // One unaligned load, and not one inside each multiplication.
#endif
      HC_UNROLL
      for (int r = kFirst; r <= kLast; ++r) sums[r][v] += pixels * taps[r][tap];
    }
  };
  if constexpr (kSide) {
    HC_UNROLL
    for (int tap = 0; tap < kSide; ++tap) add_tap(tap, row + tap);
  } else {
    Index tap = 0;
    do {
      add_tap(tap, row + w.offsets[tap]);
    } while (++tap < w.width);
  }
}

// `count` is at least a block's width: the last block moves back to overlap the one before.
// kSide is 0, or the side of a square kernel of neighbouring taps, whose loops are then unrolled.
template <class T, int kHigh, int kWide, int kSide = 0>
HC_NOINLINE void filter_rows(const Window<T> w, Index count, T* target, Index pitch) {
  constexpr Index kBlock = kWide * kLanesOf<T>;
  const Index height = kSide ? kSide : w.height;
  for (Index next = 0; next < count; next += kBlock) {
    const Index x = min(next, count - kBlock);
    HC_UNROLL
    for (int r = 0; r < kHigh; ++r) {
      HC_UNROLL
      for (Index i = 0; i < kBlock; i += 64 / sizeof(T)) {
        if (w.ahead) __builtin_prefetch(w.ahead + r * w.ahead_pitch + x + i);
      }
    }
    Vector<T> sums[kHigh][kWide] = {};
    if constexpr (kHigh == 1) {
      for (Index y = 0; y < height; ++y) add_row<kSide, 0, 0>(sums, w, y, x);
    } else {
      add_row<kSide, 0, 0>(sums, w, 0, x);
      add_row<kSide, 0, 1>(sums, w, 1, x);
      for (Index y = 2; y < height; ++y) add_row<kSide, 0, 2>(sums, w, y, x);
      add_row<kSide, 1, 2>(sums, w, height, x);
      add_row<kSide, 2, 2>(sums, w, height + 1, x);
    }
    HC_UNROLL
    for (int r = 0; r < kHigh; ++r) {
      HC_UNROLL
      for (int v = 0; v < kWide; ++v) store(target + r * pitch + x + v * kLanesOf<T>, sums[r][v]);
    }
  }
}

template <class T>
void run_item(const State& s, void* const* operands, Index item, char* memory) {
  const ConvProblem& p = s.p;
  const Index plane_index = item / (s.strips * s.bands), channels = p.out.shape[1];
  const Plane<T> plane(p, operands, plane_index / channels, plane_index % channels);
  const Index left = item % s.strips * s.strip, count = min(s.strip, p.out.shape[3] - left);
  const Index top = item / s.strips % s.bands * s.band, end = min(top + s.band, p.out.shape[2]);

  T *ring = reinterpret_cast<T*>(memory), *sums = reinterpret_cast<T*>(memory + s.sums_at);
  T* kernel = reinterpret_cast<T*>(memory + s.kernel_at);
  Index* offsets = reinterpret_cast<Index*>(memory + s.offsets_at);
  Index* held = reinterpret_cast<Index*>(memory + s.held_at);
  const T** rows = reinterpret_cast<const T**>(memory + s.rows_at);
  Window<T> window{rows, kernel, offsets, p.w.shape[2], p.w.shape[3], nullptr, plane.input.row};
  plane.read_kernel(kernel);
  for (Index tap = 0; tap < window.width; ++tap) {
    const Index x = tap * p.dilation[1];
    offsets[tap] = x % p.stride[1] * s.span + x / p.stride[1];
  }
  for (Index i = 0; i < s.ring; ++i) held[i] = -1;

  constexpr Index kNarrowest = kRowVectors * kLanesOf<T>;
  const bool in_place = s.in_place && count >= kNarrowest;
  const bool three_by_three =
      window.height == 3 && window.width == 3 && p.stride[1] == 1 && p.dilation[1] == 1;
  const bool dense =
      s.shares_rows && p.stride[1] * plane.input.column == 1 && size_of(p.x.dtype) == sizeof(T);
  for (Index y = top, high; y < end; y += high) {
    if (window.height * window.width > 64 && interrupted()) return;
    high = s.shares_rows && y + kRows <= end ? kRows : 1;
    Index source = y * p.stride[0], place = source % s.ring;
    for (Index i = 0; i < window.height + high - 1; ++i) {
      T* row = ring + place * s.pitch;
      for (Index phase = 0; held[place] != source && phase < s.phases; ++phase) {
        plane.read_row(source, left * p.stride[1] + phase, p.stride[1], s.span,
                       row + phase * s.span);
      }
      rows[i] = row, held[place] = source;
      source += p.dilation[0], place += p.dilation[0];
      if (place >= s.ring) place -= s.ring;
    }
    const Index next = source - p.pad_before[0];
    const bool fetches = dense && next >= 0 && next + high <= p.x.shape[2] && left < p.x.shape[3];
    window.ahead = fetches ? static_cast<const T*>(plane.input.at(next, left).data) : nullptr;
    T* target = in_place ? static_cast<T*>(plane.out.at(y, left).data) : sums;
    const Index pitch = in_place ? plane.out.row : s.strip;
    if (high == 1) {
      filter_rows<T, 1, kRowVectors>(window, max(count, kNarrowest), target, pitch);
    } else if (three_by_three) {
      filter_rows<T, kRows, kVectors, 3>(window, max(count, kNarrowest / 2), target, pitch);
    } else {
      filter_rows<T, kRows, kVectors>(window, max(count, kNarrowest / 2), target, pitch);
    }
    for (Index r = 0; !in_place && r < high; ++r) {
      plane.write_row(y + r, left, count, sums + r * s.strip, sums + kRows * s.strip);
    }
  }
}

template <class T>
int run(const void* state, void* const* operands) {
  const State& s = *static_cast<const State*>(state);
  const Workspace workspace(s.slot_bytes * s.threads);
  if (!workspace) return kOutOfMemory;
  const Index items = s.p.out.shape[0] * s.p.out.shape[1] * s.bands * s.strips;
  parallel_for(s.threads, items, [&](Index item, int slot) {
    run_item<T>(s, operands, item, workspace.at<char>(slot * s.slot_bytes));
  });
  return kDone;
}

// Interleaved channels under one kernel are a single wider plane under a dilated kernel.
void merge_channels(ConvProblem& p) {
  const Index channels = p.x.shape[1];
  const auto interleaved = [=](const Tensor& t) {
    return t.shape[1] == channels && t.strides[1] == 1 && t.strides[3] == channels;
  };
  if (p.w.strides[0] || p.stride[1] > 1 || p.bias.present() || p.z.present()) return;
  if (!interleaved(p.x) || !interleaved(p.out)) return;
  p.x.shape[1] = p.out.shape[1] = p.w.shape[0] = p.groups = 1;
  p.x.strides[3] = p.out.strides[3] = 1;
  p.x.shape[3] *= channels, p.out.shape[3] *= channels;
  p.dilation[1] *= channels, p.pad_before[1] *= channels, p.pad_after[1] *= channels;
}

}  // namespace

const char* plan_conv_filter(const ConvProblem& problem, const Options& options,
                             NativeKernel& kernel) {
  if (const char* refusal = check_planes(problem)) return refusal;
  State& s = kernel.emplace<State>();
  ConvProblem& p = s.p = problem;
  merge_channels(p);
  const DType sum = sum_type(p.out.dtype);
  const Index word = size_of(sum), lanes = kVectorBytes / word;
  const Index height = p.out.shape[2], width = p.out.shape[3], taps = p.w.shape[2] * p.w.shape[3];
  const Index planes = p.out.shape[0] * p.out.shape[1], reach = (p.w.shape[3] - 1) * p.dilation[1];
  s.shares_rows = p.stride[0] == 1 && p.dilation[0] == 1 && p.w.shape[2] > 1;
  s.in_place = p.out.dtype == sum && p.out.strides[3] == 1 && !has_epilogue(p);
  s.strip = even_part(width, kStripBytes / word, kRowVectors * lanes);
  s.strips = ceil_div(width, s.strip);
  s.phases = min(p.stride[1], reach + 1);
  s.span = s.strip + reach / p.stride[1];
  // An odd number of cache lines, so that the rows fall into different sets.
  s.pitch = (ceil_div(s.phases * s.span * word, 64) | 1) * 64 / word;
  s.ring = (p.w.shape[2] - 1) * p.dilation[0] + (s.shares_rows ? kRows : 1);
  if (double(s.ring) * double(s.pitch) > double(kMaxExtent)) return "the kernel spans too much";

  const double vectors =
      double(round_up(width, (s.shares_rows ? kVectors : kRowVectors) * lanes) / lanes);
  const double gather = p.x.strides[3] * p.stride[1] == 1 ? 1.5 / double(lanes) : 1.2;
  double row =
      vectors * (double(taps) * (s.shares_rows ? 0.55 : 0.8) + double(p.w.shape[2]) * 0.3 + 2);
  row +=
      double(min(p.stride[0], p.w.shape[2]) * s.phases * s.strips) * (double(s.span) * gather + 60);
  if (!s.in_place) row += double(width) * (p.out.strides[3] == 1 ? 3 / double(lanes) : 1.5) + 40;
  const double cycles = (row * double(height) + 300) * double(planes);
  s.threads = useful_threads(cycles, options.threads);
  const Index parts = s.threads == 1 ? 1 : ceil_div(4 * s.threads, planes * s.strips);
  s.band = round_up(ceil_div(height, parts), kRows), s.bands = ceil_div(height, s.band);
  s.threads = int(min<Index>(s.threads, planes * s.strips * s.bands));

  Arena<char> arena{};
  arena.take(s.ring * s.pitch * word);
  s.kernel_at = arena.take(taps * word);
  s.offsets_at = arena.take(p.w.shape[3] * sizeof(Index));
  s.held_at = arena.take(s.ring * sizeof(Index));
  s.rows_at = arena.take((p.w.shape[2] + kRows) * sizeof(void*));
  s.sums_at = arena.take((kRows + 1) * s.strip * word);
  s.slot_bytes = arena.size;
  kernel.run = sum == DType::kFloat32 ? run<float> : run<double>;
  kernel.workspace = s.slot_bytes * s.threads;
  kernel.estimate = cycles / s.threads * kCycleSeconds;
  return nullptr;
}

}  // namespace heurcache::HC_ISA
