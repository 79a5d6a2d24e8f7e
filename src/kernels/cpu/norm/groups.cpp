// Group norm, in three passes over a chunk of one image's groups: for the means, the variances and
// the results. Vectors run along the channels if those are dense, else along the rows.
#include "norm/problem.h"
#include "runtime/workspace.h"
#include "simd/activation.h"
#include "simd/nest.h"
#include "simd/sums.h"

namespace heurcache::HC_ISA {
namespace {

// Pixels that are summed in float32 before they join a channel's total.
constexpr Index kStretch = 64;

struct State {
  GroupNormProblem p;
  Activator activation;
  bool along_channels;
  Loop along, down;  // Over the pixels, in out and x.
  Index members, chunks, capacity;
  Sharing sharing;

  // For each channel: a total in float64, a partial sum, a mean, a factor and a bias.
  Index slot_floats() const { return 6 * capacity; }
};

class Chunk {
 public:
  Chunk(const State& s, void* const* operands, Index item, float* local)
      : s_(s),
        totals_(reinterpret_cast<double*>(local)),
        sums_(local + 2 * s.capacity),
        means_(sums_ + s.capacity),
        factors_(means_ + s.capacity),
        biases_(factors_ + s.capacity) {
    const GroupNormProblem& p = s.p;
    const Share groups(p.groups, s.chunks, item % s.chunks);
    const Index image = item / s.chunks, first = groups.begin * s.members;
    channels_ = groups.size * s.members;
    x_ = static_cast<const float*>(operands[0]) + image * p.x.strides[0] + first * p.x.strides[1];
    out_ = static_cast<float*>(operands[3]) + image * p.out.strides[0] + first * p.out.strides[1];
    const auto element = [&](const Tensor& tensor, int operand, Index c, float otherwise) {
      const float* values = static_cast<const float*>(operands[operand]);
      return tensor.present() ? values[(first + c) * tensor.strides[1]] : otherwise;
    };
    for (Index c = 0; c < channels_; ++c) {
      means_[c] = 0, factors_[c] = element(p.weight, 1, c, 1),
      biases_[c] = element(p.bias, 2, c, 0);
    }
  }

  void normalise() const {
    average<false>();
    for (Index c = 0; c < channels_; ++c) means_[c] = float(totals_[c]);
    average<true>();
    for (Index c = 0; c < channels_; ++c) {
      factors_[c] /= __builtin_sqrtf(float(totals_[c] + s_.p.eps));
    }
    const Loop &along = s_.along, &down = s_.down;
    const Index x_channel = s_.p.x.strides[1], out_channel = s_.p.out.strides[1];
    for (Index y = 0; y < down.size; ++y) {
      const float* x = x_ + y * down.strides[1];
      float* out = out_ + y * down.strides[0];
      for (Index i = 0; s_.along_channels && i < along.size; ++i) {
        write<1>(x + i * along.strides[1], 1, out + i * along.strides[0], out_channel, channels_,
                 0);
      }
      for (Index c = 0; !s_.along_channels && c < channels_; ++c) {
        write<0>(x + c * x_channel, along.strides[1], out + c * out_channel, along.strides[0],
                 along.size, c);
      }
    }
  }

 private:
  // Gives each channel its group's average of the values, or of their squared deviations.
  template <bool kSquares>
  void average() const {
    const auto term = [](Floats x, Floats mean)
                          HC_LAMBDA { return kSquares ? (x - mean) * (x - mean) : x; };
    const Loop &along = s_.along, &down = s_.down;
    const Index step = along.strides[1];
    for (Index c = 0; c < channels_; ++c) totals_[c] = 0;
    for (Index y = 0; y < down.size; ++y) {
      const float* row = x_ + y * down.strides[1];
      for (Index c = 0; !s_.along_channels && c < channels_; ++c) {
        const float* x = row + c * s_.p.x.strides[1];
        totals_[c] += sum_of(along.size, [&](Index i, int lanes) HC_LAMBDA {
          return term(load_strided(x + i * step, step, lanes), splat(means_[c]));
        });
      }
      for (Index first = 0; s_.along_channels && first < along.size; first += kStretch) {
        const Index end = min(first + kStretch, along.size);
        for_vectors(channels_, [&](Index c, int lanes) HC_LAMBDA {
          const Floats mean = load_strided(means_ + c, 1, lanes);
          Floats sum{};
          for (Index i = first; i < end; ++i)
            sum += term(load_strided(row + i * step + c, 1, lanes), mean);
          store(sums_ + c, sum);
        });
        for (Index c = 0; c < channels_; ++c) totals_[c] += sums_[c];
      }
    }
    for (double* group = totals_; group < totals_ + channels_; group += s_.members) {
      double total = 0;
      for (Index c = 0; c < s_.members; ++c) total += group[c];
      for (Index c = 0; c < s_.members; ++c)
        group[c] = total / double(s_.members * along.size * down.size);
    }
  }

  // Writes a line that starts in channel `c`, and moves on by kStep channels with each element.
  template <int kStep>
  HC_INLINE void write(const float* x, Index x_step, float* out, Index out_step, Index count,
                       Index c) const {
    const Activator& activation = s_.activation;
    for_vectors(count, [&](Index i, int lanes) HC_LAMBDA {
      const auto own = [&](const float* values)
                           HC_LAMBDA { return load_strided(values + c + i * kStep, kStep, lanes); };
      const Floats deviation = load_strided(x + i * x_step, x_step, lanes) - own(means_);
      const Floats value = multiply_add(deviation, own(factors_), own(biases_));
      store_strided(out + i * out_step, out_step,
                    out_step == 1 ? activation.clamped(value) : activation(value), lanes);
    });
    if (out_step == 1) activation.bend(out, count);
  }

  const State& s_;
  double* totals_;
  float *sums_, *means_, *factors_, *biases_;
  const float* x_;
  float* out_;
  Index channels_;
};

int run(const void* state, void* const* operands) {
  const State& s = *static_cast<const State*>(state);
  const Workspace workspace(s.sharing.threads * s.slot_floats() * sizeof(float));
  if (!workspace) return kOutOfMemory;
  s.sharing.run([&](Index item, int slot) {
    Chunk(s, operands, item, workspace.at<float>() + slot * s.slot_floats()).normalise();
  });
  return kDone;
}

}  // namespace

const char* plan_group_norm_direct(const GroupNormProblem& p, const Options& options,
                                   NativeKernel& kernel) {
  if (!all_float32(p.x, p.weight, p.bias, p.out)) return kNeedsFloat32;
  State& s = kernel.emplace<State>();
  s.p = p;
  s.activation = Activator::of(p.activation, p.slope);
  const Index batch = p.x.shape[0], channels = p.x.shape[1];
  Tensor out_plane = p.out, x_plane = p.x;
  out_plane.shape[0] = 1;
  const Tensor* planes[] = {&out_plane, &x_plane};
  const Nest pixels = Nest::of(planes, 2, 1);
  s.along = pixels.loops[0], s.down = pixels.loops[1];
  s.along_channels = p.x.strides[1] == 1 && channels > 1;
  s.members = channels / p.groups;
  // Parts of a pixel are slower to read than whole ones, so only threads divide them.
  const Index parts = min(ceil_div(options.threads, batch), ceil_div(channels, 16));
  s.chunks = s.along_channels ? min(parts, p.groups) : p.groups;
  s.capacity = round_up(ceil_div(p.groups, s.chunks) * s.members, 16);
  const double vector =
      4 * access_cycles(s.along_channels ? 1 : s.along.strides[1]) + s.activation.cycles();
  const double cycles = double(batch * channels) * (30 + double(pixels.steps(0)) * vector / kLanes);
  s.sharing = Sharing::of(batch * s.chunks, cycles, options, kernel);
  kernel.run = run;
  kernel.workspace = s.sharing.threads * s.slot_floats() * sizeof(float);
  return nullptr;
}

}  // namespace heurcache::HC_ISA
