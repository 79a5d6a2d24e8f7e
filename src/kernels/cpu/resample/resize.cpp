// Nearest and bilinear resizing of float32. With dense channels the lanes hold those. Otherwise
// each plane's row is blended down into a buffer, and then across, one result at a time.
#include "resample/problem.h"
#include "runtime/workspace.h"
#include "simd/nest.h"
#include "simd/sums.h"

namespace heurcache::HC_ISA {
namespace {

struct State {
  ResizeProblem p;
  bool along_channels;
  Index planes, taps_floats, slot_floats;  // An item of work is a row of one of `planes`.
  Sharing sharing;

  Index workspace() const { return (taps_floats + sharing.threads * slot_floats) * sizeof(float); }
};

// The two inputs of a result along one axis.
struct Taps {
  Index first, second;
  float weight;  // The second's.

  HC_INLINE Taps(const ResizeProblem& p, int axis, Index result) {
    const Index last = p.x.shape[2 + axis] - 1;
    const float centre = float(p.centre), step = float(p.step[axis]), at = float(result) + centre;
    const float place = p.linear ? max(at * step - centre, 0.0f) : at * step;
    first = min(Index(place), last);
    // An axis that keeps its pixels reads no neighbour, as in PyTorch.
    second = step == 1 && last + 1 == p.out.shape[2 + axis] ? first : min(first + 1, last);
    weight = min(place - float(first), 1.0f);
  }

  template <class T>
  HC_INLINE T blend(T a, T b) const {
    return a * (1 - weight) + b * weight;
  }
};

void resize_pixels(const ResizeProblem& p, const float* x, const Taps rows, const Taps* taps,
                   float* out) {
  const Index* in = p.x.strides;
  const Index channels = p.x.shape[1], below = (rows.second - rows.first) * in[2];
  for (Index column = 0; column < p.out.shape[3]; ++column, out += p.out.strides[3]) {
    const Taps columns = taps[column];
    const float *left = x + columns.first * in[3], *right = x + columns.second * in[3];
    const bool linear = p.linear;
    for_vectors(channels, [&](Index c, int lanes) HC_LAMBDA {
      const auto read = [&](const float* pixel)
                            HC_LAMBDA { return load_strided(pixel + c, 1, lanes); };
      const Floats value = linear ? columns.blend(rows.blend(read(left), read(left + below)),
                                                  rows.blend(read(right), read(right + below)))
                                  : read(left);
      store_first(out + c, value, lanes);
    });
  }
}

void resize_row(const ResizeProblem& p, const float* x, const Taps rows, const Taps* taps,
                float* line, float* out) {
  const Index step = p.x.strides[3], out_step = p.out.strides[3], width = p.out.shape[3];
  if (!p.linear) {
    for (Index i = 0; i < width; ++i) out[i * out_step] = x[taps[i].first * step];
    return;
  }
  const float* below = x + (rows.second - rows.first) * p.x.strides[2];
  for_vectors(p.x.shape[3], [&](Index i, int lanes) HC_LAMBDA {
    store(line + i, rows.blend(load_strided(x + i * step, step, lanes),
                               load_strided(below + i * step, step, lanes)));
  });
  for (Index i = 0; i < width; ++i)
    out[i * out_step] = taps[i].blend(line[taps[i].first], line[taps[i].second]);
}

int run(const void* state, void* const* operands) {
  const State& s = *static_cast<const State*>(state);
  const ResizeProblem& p = s.p;
  const Workspace workspace(s.workspace());
  if (!workspace) return kOutOfMemory;
  Taps* taps = workspace.at<Taps>();
  for (Index i = 0; i < p.out.shape[3]; ++i) taps[i] = Taps(p, 1, i);
  const Index *in = p.x.strides, *to = p.out.strides;
  s.sharing.run([&](Index item, int slot) {
    const Index y = item % p.out.shape[2], plane = (item /= p.out.shape[2]) % s.planes,
                image = item / s.planes;
    const Taps rows(p, 0, y);
    const float* x =
        static_cast<const float*>(operands[0]) + image * in[0] + plane * in[1] + rows.first * in[2];
    float* out = static_cast<float*>(operands[1]) + image * to[0] + plane * to[1] + y * to[2];
    if (s.along_channels) return resize_pixels(p, x, rows, taps, out);
    resize_row(p, x, rows, taps, workspace.at<float>() + s.taps_floats + slot * s.slot_floats, out);
  });
  return kDone;
}

}  // namespace

const char* plan_resize_direct(const ResizeProblem& p, const Options& options,
                               NativeKernel& kernel) {
  if (!all_float32(p.x, p.out)) return kNeedsFloat32;
  State& s = kernel.emplace<State>();
  s.p = p;
  const Index channels = p.x.shape[1], lines = p.out.shape[0] * p.out.shape[2];
  s.along_channels = p.x.strides[1] == 1 && p.out.strides[1] == 1 && channels > 1;
  s.planes = s.along_channels ? 1 : channels;
  s.taps_floats = round_up(p.out.shape[3] * Index{sizeof(Taps) / sizeof(float)}, 16);
  s.slot_floats = s.along_channels || !p.linear ? 0 : round_up(p.x.shape[3], 16);
  const Index steps = s.along_channels ? ceil_div(channels, kLanes) + 2 : channels;
  const double cycles = double(lines * p.out.shape[3] * steps) * (p.linear ? 4 : 2);
  s.sharing = Sharing::of(lines * s.planes, cycles, options, kernel);
  kernel.run = run;
  kernel.workspace = s.workspace();
  return nullptr;
}

}  // namespace heurcache::HC_ISA
