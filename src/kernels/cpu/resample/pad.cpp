// Padding of float32, a line of the result's fastest axis at a time.
#include "resample/problem.h"
#include "simd/nest.h"
#include "simd/sums.h"

namespace heurcache::HC_ISA {
namespace {

struct Axis {
  Index size = 1, padded = 1, before = 0, x_step = 0, out_step = 0;
};

struct State {
  Axis axes[kMaxDims];  // The result's fastest first. An item of work is a plane of the first two.
  int depth;
  PadMode mode;
  float value;
  Sharing sharing;
};

// The input's position for one of the result's, or -1 for the constant.
HC_INLINE Index source(const Axis& axis, PadMode mode, Index position) {
  const Index i = position - axis.before, last = axis.size - 1;
  if (i >= 0 && i <= last) return i;
  if (mode == PadMode::kConstant) return -1;
  if (mode == PadMode::kReplicate || last == 0) return i < 0 ? 0 : last;
  const Index period = mode == PadMode::kReflect ? 2 * last : axis.size;
  const Index phase = (i % period + period) % period;
  return phase <= last ? phase : period - phase;
}

HC_INLINE void copy(const float* from, Index step, Index count, float* to, Index out_step) {
  for_vectors(count, [&](Index i, int lanes) HC_LAMBDA {
    store_strided(to + i * out_step, out_step, load_strided(from + i * step, step, lanes), lanes);
  });
}

// A null `x` stands for a plane that lies in the constant padding.
void pad_plane(const State& s, const float* x, float* out) {
  const Axis along = s.axes[0], down = s.axes[1];
  for (Index y = 0; y < down.padded; ++y, out += down.out_step) {
    const Index row = x ? source(down, s.mode, y) : -1;
    if (row < 0) {
      copy(&s.value, 0, along.padded, out, along.out_step);
      continue;
    }
    const float* line = x + row * down.x_step;
    const auto pad = [&](Index first, Index end) HC_LAMBDA {
      for (Index i = first; i < end; ++i) {
        const Index column = source(along, s.mode, i);
        out[i * along.out_step] = column < 0 ? s.value : line[column * along.x_step];
      }
    };
    pad(0, along.before);
    copy(line, along.x_step, along.size, out + along.before * along.out_step, along.out_step);
    pad(along.before + along.size, along.padded);
  }
}

int run(const void* state, void* const* operands) {
  const State& s = *static_cast<const State*>(state);
  s.sharing.run([&](Index item, int) {
    const float* x = static_cast<const float*>(operands[0]);
    float* out = static_cast<float*>(operands[1]);
    for (const Axis* axis = s.axes + 2; axis < s.axes + s.depth; item /= axis++->padded) {
      const Index position = item % axis->padded, from = source(*axis, s.mode, position);
      x = x && from >= 0 ? x + from * axis->x_step : nullptr;
      out += position * axis->out_step;
    }
    pad_plane(s, x, out);
  });
  return kDone;
}

}  // namespace

const char* plan_pad_direct(const PadProblem& p, const Options& options, NativeKernel& kernel) {
  if (!all_float32(p.x, p.out)) return kNeedsFloat32;
  State& s = kernel.emplace<State>();
  s.mode = p.mode, s.value = float(p.value);
  const auto reach = [](const Axis& axis) { return max(axis.out_step, -axis.out_step); };
  Index size = 1;
  for (int i = 0; i < p.x.ndim; ++i) {
    const Axis axis{p.x.shape[i], p.out.shape[i], p.before[i], p.x.strides[i], p.out.strides[i]};
    if (axis.padded == 1) continue;
    int place = s.depth++;
    for (; place > 0 && reach(s.axes[place - 1]) > reach(axis); --place)
      s.axes[place] = s.axes[place - 1];
    s.axes[place] = axis;
    size *= axis.padded;
  }
  const Axis& along = s.axes[0];
  const double vector = access_cycles(along.x_step) + access_cycles(along.out_step);
  const double line =
      8 + double(ceil_div(along.size, kLanes)) * vector + 3.0 * double(along.padded - along.size);
  const Index lines = size / along.padded;
  s.sharing = Sharing::of(lines / s.axes[1].padded, double(lines) * line, options, kernel);
  kernel.run = run;
  return nullptr;
}

}  // namespace heurcache::HC_ISA
