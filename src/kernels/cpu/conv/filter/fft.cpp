// An image filter by Fourier transforms, one plane at a time.
#include "conv/filter/planes.h"
#include "fourier/correlate.h"
#include "runtime/workspace.h"

namespace heurcache::HC_ISA {
namespace {

struct State {
  ConvProblem p;
  int threads;
  Tiling tiling;
};

template <class T>
struct PlaneSignal final : Signal<T> {
  PlaneSignal(const ConvProblem& p, void* const* operands, Index image, Index channel)
      : plane(p, operands, image, channel) {
    this->kernel_identity = plane.kernel.data;
  }

  static bool holds_sums(const View& view) {
    return view.dtype == sum_type(view.dtype) && view.column == 1;
  }

  void read_kernel(T* target) const override { plane.read_kernel(target); }

  const T* input_at(const Index* at, Index count) const override {
    const ConvProblem& p = plane.p;
    const Index y = at[1] - p.pad_before[0], x = at[2] - p.pad_before[1];
    if (y < 0 || y >= p.x.shape[2] || x < 0 || x + count > p.x.shape[3]) return nullptr;
    return holds_sums(plane.input) ? static_cast<const T*>(plane.input.at(y, x).data) : nullptr;
  }

  T* result_at(const Index* at) const override {
    if (!holds_sums(plane.out) || has_epilogue(plane.p)) return nullptr;
    return static_cast<T*>(plane.out.at(at[1], at[2]).data);
  }

  void read(const Index* at, Index count, T* target) const override {
    plane.read_row(at[1], at[2], 1, count, target);
  }

  void write(const Index* at, Index count, T* sums, T* spare) const override {
    plane.write_row(at[1], at[2], count, sums, spare);
  }

  const Plane<T> plane;
};

template <class T>
int run(const void* state, void* const* operands) {
  const State& s = *static_cast<const State*>(state);
  // Channels vary slowest, so that a spectrum serves the whole batch.
  const Index pairs = s.tiling.pairs(), images = s.p.out.shape[0];
  const Workspace workspace(s.tiling.bytes * s.threads);
  if (!workspace) return kOutOfMemory;
  const auto filter_pair = [&](Index item, char* memory) {
    const PlaneSignal<T> signal(s.p, operands, item / pairs % images, item / pairs / images);
    correlate_pair(s.tiling, signal, item % pairs, memory);
  };
  const Index items = s.p.out.shape[1] * images * pairs;
  const bool done = for_pairs<T>(s.tiling, s.threads, workspace.at<char>(), items, filter_pair);
  return done ? kDone : kDeclined;
}

}  // namespace

const char* plan_conv_fft(const ConvProblem& p, const Options& options, NativeKernel& kernel) {
  if (const char* refusal = check_planes(p)) return refusal;
  if (p.stride[0] * p.stride[1] > 1 || p.dilation[0] * p.dilation[1] > 1) {
    return "needs a stride and a dilation of 1";
  }
  State& s = kernel.emplace<State>();
  s.p = p;
  // The tiles depend on one plane only, so that the batch cannot change any bit of the result.
  Tiling& t = s.tiling = {{1, p.w.shape[2], p.w.shape[3]},
                          {1, p.out.shape[2], p.out.shape[3]},
                          size_of(sum_type(p.out.dtype)),
                          (p.x.strides[3] != 1) + (p.out.strides[3] != 1)};
  if (!t.choose(options.get("tile", kMaxTileSide))) return "the kernel is too large";
  const Index items = p.out.shape[0] * p.out.shape[1] * t.pairs();
  s.threads =
      int(min<Index>(useful_threads(double(items) * t.pair_cycles, options.threads), items));
  kernel.run = t.word == 4 ? run<float> : run<double>;
  kernel.workspace = t.bytes * s.threads;
  const Index each = ceil_div(items, s.threads), kernels = p.w.strides[0] ? p.w.shape[0] : 1;
  kernel.estimate =
      (double(each) * t.pair_cycles + double(min(each, kernels)) * t.kernel_cycles) * kCycleSeconds;
  return nullptr;
}

}  // namespace heurcache::HC_ISA
