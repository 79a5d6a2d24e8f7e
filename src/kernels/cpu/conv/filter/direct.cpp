// An image filter by direct sums, with vectors along the rows. Padded copies of the input's rows
// are kept in a ring buffer.
#include "conv/filter/planes.h"
#include "micro/filter_rows.h"
#include "runtime/thread_pool.h"
#include "runtime/workspace.h"

namespace heurcache::HC_ISA {
namespace {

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
  FilterWindow<T> window{rows,          kernel,  p.stride[1] > 1 ? offsets : nullptr,
                         p.dilation[1], 1,       p.w.shape[2],
                         p.w.shape[3],  nullptr, plane.input.row};
  plane.read_kernel(kernel);
  for (Index tap = 0; tap < window.width; ++tap) {
    const Index x = tap * p.dilation[1];
    offsets[tap] = x % p.stride[1] * s.span + x / p.stride[1];
  }
  for (Index i = 0; i < s.ring; ++i) held[i] = -1;

  constexpr Index kNarrowest = kFilterRowVectors * kLanesOf<T>;
  const bool in_place = s.in_place && count >= kNarrowest;
  const bool dense =
      s.shares_rows && p.stride[1] * plane.input.column == 1 && size_of(p.x.dtype) == sizeof(T);
  for (Index y = top, high; y < end; y += high) {
    if (window.height * window.width > 64 && interrupted()) return;
    high = s.shares_rows && y + kFilterRows <= end ? kFilterRows : 1;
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
    filter_rows(window, high, count, target, pitch);
    for (Index r = 0; !in_place && r < high; ++r) {
      plane.write_row(y + r, left, count, sums + r * s.strip, sums + kFilterRows * s.strip);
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
  s.strip = even_part(width, near_bytes() / 3 / word, kFilterRowVectors * lanes);
  s.strips = ceil_div(width, s.strip);
  s.phases = min(p.stride[1], reach + 1);
  s.span = s.strip + reach / p.stride[1];
  // An odd number of cache lines, so that the rows fall into different sets.
  s.pitch = (ceil_div(s.phases * s.span * word, 64) | 1) * 64 / word;
  s.ring = (p.w.shape[2] - 1) * p.dilation[0] + (s.shares_rows ? kFilterRows : 1);
  if (double(s.ring) * double(s.pitch) > double(kMaxExtent)) return "the kernel spans too much";

  const double vectors =
      double(round_up(width, (s.shares_rows ? kFilterVectors : kFilterRowVectors) * lanes) / lanes);
  const double gather = p.x.strides[3] * p.stride[1] == 1 ? 1.5 / double(lanes) : 1.2;
  double row =
      vectors * (double(taps) * (s.shares_rows ? 0.55 : 0.8) + double(p.w.shape[2]) * 0.3 + 2);
  row +=
      double(min(p.stride[0], p.w.shape[2]) * s.phases * s.strips) * (double(s.span) * gather + 60);
  if (!s.in_place) row += double(width) * (p.out.strides[3] == 1 ? 3 / double(lanes) : 1.5) + 40;
  const double cycles = (row * double(height) + 300) * double(planes);
  s.threads = useful_threads(cycles, options.threads);
  const Index parts = s.threads == 1 ? 1 : ceil_div(4 * s.threads, planes * s.strips);
  s.band = round_up(ceil_div(height, parts), kFilterRows), s.bands = ceil_div(height, s.band);
  s.threads = int(min<Index>(s.threads, planes * s.strips * s.bands));

  Arena<char> arena{};
  arena.take(s.ring * s.pitch * word);
  s.kernel_at = arena.take(taps * word);
  s.offsets_at = arena.take(p.w.shape[3] * sizeof(Index));
  s.held_at = arena.take(s.ring * sizeof(Index));
  s.rows_at = arena.take((p.w.shape[2] + kFilterRows) * sizeof(void*));
  s.sums_at = arena.take((kFilterRows + 1) * s.strip * word);
  s.slot_bytes = arena.size;
  kernel.run = sum == DType::kFloat32 ? run<float> : run<double>;
  kernel.workspace = s.slot_bytes * s.threads;
  kernel.estimate = cycles / s.threads * kCycleSeconds;
  return nullptr;
}

}  // namespace heurcache::HC_ISA
