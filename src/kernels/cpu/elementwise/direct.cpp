// Broadcast arithmetic, activations and copies, a block of rows at a time. A row runs along the
// result's fastest axis. An operand of 16-bit floats, or one that is neither dense nor constant
// along the row, goes through a buffer. It is transposed by squares if it is dense down the block.
#include "elementwise/problem.h"
#include "runtime/workspace.h"
#include "simd/activation.h"
#include "simd/block.h"
#include "simd/nest.h"

namespace heurcache::HC_ISA {
namespace {

constexpr int kInputs = 3;

// An input's rows. One that is constant along them has one vector for each, and a mask of 0.
struct Rows {
  const float* data;
  Index pitch, mask;

  HC_INLINE const float* at(Index column) const { return data + (column & mask); }
};

struct Block {
  Rows a, b, c;
  float* out;
  Index pitch, rows, columns;
};

template <Operation kOperation>
HC_INLINE Floats operate(Floats a, Floats b) {
  if constexpr (kOperation == Operation::kMultiply) return a * b;
  if constexpr (kOperation == Operation::kAdd) return a + b;
  if constexpr (kOperation == Operation::kSubtract) return a - b;
  if constexpr (kOperation == Operation::kDivide) return a / b;
  if constexpr (kOperation == Operation::kMaximum) return larger(a, b);
  if constexpr (kOperation == Operation::kMinimum) return smaller(a, b);
  return a;
}

template <Operation kOperation, bool kAdds>
void compute(const Block& block, const Activator& activation) {
  const Activator clamp = activation;
  Block k = block;
  const auto result = [&](Index i, const auto& read) HC_LAMBDA {
    const Floats b = kOperation == Operation::kFirst ? Floats{} : read(k.b.at(i));
    const Floats value = operate<kOperation>(read(k.a.at(i)), b);
    return clamp.clamped(kAdds ? value + read(k.c.at(i)) : value);
  };
  const int rest = int(k.columns % kLanes);
  const Index whole = k.columns - rest;
  const auto read_whole = [](const float* at) HC_LAMBDA { return load(at); };
  const auto read_rest = [&](const float* at) HC_LAMBDA { return load_first(at, rest); };
  for (; k.rows > 0; --k.rows, k.out += k.pitch) {
    for (Index i = 0; i < whole; i += kLanes) store(k.out + i, result(i, read_whole));
    if (rest) store_first(k.out + whole, result(whole, read_rest), rest);
    k.a.data += k.a.pitch, k.b.data += k.b.pitch, k.c.data += k.c.pitch;
  }
  activation.bend(block.out, block.columns, block.rows, block.pitch);
}

using Compute = void (*)(const Block&, const Activator&);

template <bool kAdds>
constexpr Compute kByOperation[] = {
    compute<Operation::kMultiply, kAdds>, compute<Operation::kAdd, kAdds>,
    compute<Operation::kSubtract, kAdds>, compute<Operation::kDivide, kAdds>,
    compute<Operation::kMaximum, kAdds>,  compute<Operation::kMinimum, kAdds>,
    compute<Operation::kFirst, kAdds>};

struct State {
  Nest nest;  // Of out, a, b and c.
  Compute compute;
  Activator activation;
  DType dtypes[kNestOperands];
  Index rows, columns, row_blocks, column_blocks;
  Sharing sharing;
  Index buffer_at[kNestOperands], slot_floats;
};

bool is_direct(DType dtype, Index step) { return dtype == DType::kFloat32 && step == 1; }

void compute_block(const State& s, void* const* operands, Index item, float* local) {
  const Loop &along = s.nest.loops[0], &down = s.nest.loops[1];
  const Index left = item % s.column_blocks * s.columns;
  const Index top = (item /= s.column_blocks) % s.row_blocks * s.rows;
  const Index rows = min(s.rows, down.size - top), columns = min(s.columns, along.size - left);
  Index offsets[kNestOperands] = {};
  s.nest.locate(2, item / s.row_blocks, offsets);
  const auto view = [&](int i) {
    return View{operands[i ? i - 1 : kInputs], s.dtypes[i], down.strides[i], along.strides[i]}
        .moved(offsets[i])
        .at(top, left);
  };
  const auto input = [&](int i) -> Rows {
    if (s.dtypes[i] == DType::kNone) return {};
    const View source = view(i);
    const float* data = static_cast<const float*>(source.data);
    if (is_direct(source.dtype, source.column)) return {data, source.row, -1};
    float* buffer = local + s.buffer_at[i];
    if (source.column || source.dtype != DType::kFloat32)
      return read_block(source, rows, columns, buffer, columns), Rows{buffer, columns, -1};
    for (Index y = 0; y < (source.row ? rows : 1); ++y) {
      store(buffer + y * kLanes, splat(data[y * source.row]));
    }
    return {buffer, source.row ? kLanes : 0, 0};
  };
  const View out = view(0);
  const bool dense = is_direct(out.dtype, out.column);
  const Block block{input(1),
                    input(2),
                    input(3),
                    dense ? static_cast<float*>(out.data) : local + s.buffer_at[0],
                    dense ? out.row : columns,
                    rows,
                    columns};
  s.compute(block, s.activation);
  if (!dense) write_block(block.out, columns, rows, columns, out);
}

int run(const void* state, void* const* operands) {
  const State& s = *static_cast<const State*>(state);
  const Workspace workspace(s.sharing.threads * s.slot_floats * sizeof(float));
  if (!workspace) return kOutOfMemory;
  s.sharing.run([&](Index item, int slot) {
    compute_block(s, operands, item, workspace.at<float>() + slot * s.slot_floats);
  });
  return kDone;
}

// Makes the second loop the one along which a scattered input is dense, if there is one.
bool arrange_transposition(Nest& nest) {
  for (int i = 1; i < kNestOperands; ++i) {
    if (nest.loops[0].strides[i] == 0 || nest.loops[0].strides[i] == 1) continue;
    for (int axis = 1; axis < nest.depth; ++axis) {
      const Loop dense = nest.loops[axis];
      if (dense.strides[i] != 1) continue;
      nest.loops[axis] = nest.loops[1];
      nest.loops[1] = dense;
      return true;
    }
  }
  return false;
}

}  // namespace

const char* plan_elementwise_direct(const ElementwiseProblem& p, const Options& options,
                                    NativeKernel& kernel) {
  const Tensor* tensors[] = {&p.out, &p.a, &p.b, &p.c};
  for (const Tensor* t : tensors) {
    if (t->present() && sum_type(t->dtype) != DType::kFloat32)
      return "needs floats of at most 32 bits";
  }
  State& s = kernel.emplace<State>();
  s.nest = Nest::of(tensors, kNestOperands);
  s.compute = (p.c.present() ? kByOperation<true> : kByOperation<false>)[int(p.operation)];
  s.activation = Activator::of(p.activation, p.slope);
  const bool transposes = arrange_transposition(s.nest);
  const Loop &along = s.nest.loops[0], &down = s.nest.loops[1];
  // A block stays in the first-level cache until its activation has run.
  const Index block = near_bytes() / 3 / sizeof(float);
  s.columns = min(along.size, transposes ? 64 : block);
  s.rows = min(down.size, block / round_up(s.columns, transposes ? 64 : kLanes));
  s.column_blocks = ceil_div(along.size, s.columns);
  s.row_blocks = ceil_div(down.size, s.rows);
  Arena<float> local;
  double cycles = s.activation.cycles();
  for (int i = 0; i < kNestOperands; ++i) {
    s.dtypes[i] = tensors[i]->dtype;
    if (!tensors[i]->present()) continue;
    const Index step = along.strides[i];
    s.buffer_at[i] =
        local.take(is_direct(s.dtypes[i], step) ? 0 : s.rows * max<Index>(s.columns, kLanes));
    cycles += step > 1 && down.strides[i] == 1 ? 6 : access_cycles(step);
  }
  cycles *= double(ceil_div(along.size, kLanes) * s.nest.steps(1));
  s.slot_floats = local.size;
  s.sharing =
      Sharing::of(s.column_blocks * s.row_blocks * s.nest.steps(2), cycles, options, kernel);
  kernel.run = run;
  kernel.workspace = s.sharing.threads * s.slot_floats * sizeof(float);
  return nullptr;
}

}  // namespace heurcache::HC_ISA
