// Softmax and layer norm: a few passes over each line while it is in cache. Lines that are not
// dense are copied to a buffer, a vector's worth of neighbours at a time.
#include "norm/problem.h"
#include "runtime/workspace.h"
#include "simd/block.h"
#include "simd/math.h"
#include "simd/nest.h"
#include "simd/sums.h"

namespace heurcache::HC_ISA {
namespace {

struct State {
  void (*transform)(const State&, void* const* operands, const float* x, float* out);
  Nest nest;  // Of out and x, without the line's axis.
  int out_operand;
  Index length, x_step, out_step, weight_step, bias_step;
  bool has_weight, has_bias;
  float eps;
  Index rows, row_blocks, slot_floats;
  Sharing sharing;
};

void softmax(const State& s, void* const*, const float* x, float* out) {
  Floats largest = splat(-kInfinity);
  for_vectors(s.length, [&](Index i, int lanes) HC_LAMBDA {
    const Floats value = load_strided(x + i, 1, lanes);
    largest = at_least(largest, first_lanes(value, lanes, -kInfinity));
  });
  const float top = max_lanes(largest);
  const double total = sum_of(s.length, [&](Index i, int lanes) HC_LAMBDA {
    const Floats power = power_of_two((load_strided(x + i, 1, lanes) - top) * kLog2E);
    store_first(out + i, power, lanes);
    return power;
  });
  const float factor = 1 / float(total);
  for_vectors(s.length, [&](Index i, int lanes) HC_LAMBDA {
    store_first(out + i, load_strided(out + i, 1, lanes) * factor, lanes);
  });
}

void layer_norm(const State& s, void* const* operands, const float* x, float* out) {
  static constexpr float kOne = 1, kZero = 0;
  const float* weight = s.has_weight ? static_cast<const float*>(operands[1]) : &kOne;
  const float* bias = s.has_bias ? static_cast<const float*>(operands[2]) : &kZero;
  const Index length = s.length, weight_step = s.weight_step, bias_step = s.bias_step;
  const double share = 1 / double(length);
  const auto read = [&](Index i, int lanes) HC_LAMBDA { return load_strided(x + i, 1, lanes); };
  const float mean = float(sum_of(length, read) * share);
  const double squares = sum_of(length, [&](Index i, int lanes) HC_LAMBDA {
    const Floats deviation = read(i, lanes) - mean;
    return deviation * deviation;
  });
  const float factor = 1 / __builtin_sqrtf(float(squares * share) + s.eps);
  const auto write = [&](Index weight_step, Index bias_step) HC_LAMBDA {
    for_vectors(length, [&](Index i, int lanes) HC_LAMBDA {
      const Floats result = multiply_add((read(i, lanes) - mean) * factor,
                                         load_strided(weight + i * weight_step, weight_step, lanes),
                                         load_strided(bias + i * bias_step, bias_step, lanes));
      store_first(out + i, result, lanes);
    });
  };
  weight_step == 1 && bias_step == 1 ? write(1, 1) : write(weight_step, bias_step);
}

void transform_lines(const State& s, void* const* operands, Index item, float* buffer) {
  const Loop& down = s.nest.loops[0];
  const Index top = item % s.row_blocks * s.rows, rows = min(s.rows, down.size - top);
  Index offsets[kNestOperands] = {top * down.strides[0], top * down.strides[1]};
  s.nest.locate(1, item / s.row_blocks, offsets);
  float* out = static_cast<float*>(operands[s.out_operand]) + offsets[0];
  float* x = static_cast<float*>(operands[0]) + offsets[1];
  if (s.x_step != 1) {
    read_block(View{x, DType::kFloat32, down.strides[1], s.x_step}, rows, s.length, buffer,
               s.length);
  }
  for (Index y = 0; y < rows; ++y) {
    float* line = buffer + (s.slot_floats ? y * s.length : 0);
    s.transform(s, operands, s.x_step == 1 ? x + y * down.strides[1] : line,
                s.out_step == 1 ? out + y * down.strides[0] : line);
  }
  if (s.out_step != 1) {
    write_block(buffer, s.length, rows, s.length,
                View{out, DType::kFloat32, down.strides[0], s.out_step});
  }
}

int run(const void* state, void* const* operands) {
  const State& s = *static_cast<const State*>(state);
  const Workspace workspace(s.sharing.threads * s.slot_floats * sizeof(float));
  if (!workspace) return kOutOfMemory;
  s.sharing.run([&](Index item, int slot) {
    transform_lines(s, operands, item, workspace.at<float>() + slot * s.slot_floats);
  });
  return kDone;
}

void plan_lines(State& s, const Tensor& x, const Tensor& out, Index axis, double vector_cycles,
                const Options& options, NativeKernel& kernel) {
  const Tensor* tensors[] = {&out, &x};
  s.nest = Nest::of(tensors, 2, int(axis));
  s.length = x.shape[axis];
  s.x_step = x.strides[axis], s.out_step = out.strides[axis];
  const bool buffered = s.x_step != 1 || s.out_step != 1;
  s.rows = min<Index>(s.nest.loops[0].size, buffered ? 16 : ceil_div(2048, s.length));
  s.row_blocks = ceil_div(s.nest.loops[0].size, s.rows);
  s.slot_floats = buffered ? round_up(s.rows * s.length, 16) : 0;
  const double line = 60 + double(ceil_div(s.length, kLanes)) * (vector_cycles + 8 * buffered);
  s.sharing =
      Sharing::of(s.row_blocks * s.nest.steps(1), line * double(s.nest.steps(0)), options, kernel);
  kernel.run = run;
  kernel.workspace = s.sharing.threads * s.slot_floats * sizeof(float);
}

}  // namespace

const char* plan_softmax_direct(const SoftmaxProblem& p, const Options& options,
                                NativeKernel& kernel) {
  if (!all_float32(p.x, p.out)) return kNeedsFloat32;
  State& s = kernel.emplace<State>();
  s.transform = softmax, s.out_operand = 1;
  plan_lines(s, p.x, p.out, p.axis, 10, options, kernel);
  return nullptr;
}

const char* plan_layer_norm_direct(const LayerNormProblem& p, const Options& options,
                                   NativeKernel& kernel) {
  if (!all_float32(p.x, p.weight, p.bias, p.out)) return kNeedsFloat32;
  State& s = kernel.emplace<State>();
  s.transform = layer_norm, s.out_operand = 3;
  s.has_weight = p.weight.present(), s.weight_step = s.has_weight ? p.weight.strides[p.axis] : 0;
  s.has_bias = p.bias.present(), s.bias_step = s.has_bias ? p.bias.strides[p.axis] : 0;
  s.eps = float(p.eps);
  plan_lines(s, p.x, p.out, p.axis, 6, options, kernel);
  return nullptr;
}

}  // namespace heurcache::HC_ISA
