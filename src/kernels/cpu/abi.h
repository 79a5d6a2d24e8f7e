// What the CPU kernels and their callers agree on. Nothing here depends on Python.
//
// A planner reads a problem and either fills a Plan or returns the reason why it cannot. Planning
// allocates nothing. The plan's function then runs on any operands with the planned layout, from
// any number of threads at once, and never throws.
#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <type_traits>

// Code that every instruction set shares must be inlined: the linker keeps one out-of-line copy of
// an inline function, and it could be the one with wide instructions.
#define HC_INLINE inline __attribute__((always_inline))

namespace heurcache {

using Index = std::int64_t;

enum Status : int {
  kDone = 0,
  kDeclined = 1,  // A guard met values that this algorithm cannot take; `out` holds garbage.
  kOutOfMemory = 2,
};

using Function = int (*)(const void* state, void* const* operands);

enum class DType : int {
  kNone,  // The operand is absent.
  kFloat32,
  kFloat64,
  kFloat16,
  kBFloat16,
  kInt8,
  kUInt8,
  kInt32,
  kOther,
};

enum class Activation : int { kNone, kRelu, kSigmoid, kHSwish };

constexpr int kMaxDims = 8;

// Strides count elements, and may be negative or zero. An operand points at its first logical
// element and is aligned to the element's size.
struct Tensor {
  DType dtype;
  int ndim;
  Index shape[kMaxDims];
  Index strides[kMaxDims];

  HC_INLINE bool present() const { return dtype != DType::kNone; }
};

// Every tensor has four axes in the order (batch, channel, row, column), whatever its order in
// memory; those of `w` are (out, in / groups, row, column). `bias` and `z` have the shape of `out`,
// so a bias per channel has three zero strides.
struct ConvProblem {
  Tensor x, w, bias, z, out;
  Index stride[2];
  Index dilation[2];
  Index pad_before[2];  // Top, left.
  Index pad_after[2];   // Bottom, right.
  Index groups;
  Activation activation;
  bool flip;    // Reverse the rows and columns of `w`.
  bool packed;  // The weight operand is what Plan::pack wrote, and not `w`.
};

enum ConvOperand { kConvX, kConvW, kConvBias, kConvZ, kConvOut, kConvQuant };

// `a` is (..., m, k), `b` is (..., k, n) and `out` is (..., m, n). All have the same batch axes: a
// broadcast operand has zero strides there.
struct MatmulProblem {
  Tensor a, b, out;
};

enum MatmulOperand { kMatmulA, kMatmulB, kMatmulOut, kMatmulQuant };

// The caller's choices: the thread count, and named integers that only the kernel understands.
struct Options {
  int threads;
  int count;
  const char* const* names;
  const Index* values;

  Index get(const char* name, Index otherwise) const;
};

// The operands of Plan::pack. The packed weights are aligned to 64 bytes.
enum PackOperand { kPackSource, kPackTarget, kPackQuant };

struct Plan {
  Function run;
  Function pack;  // Null if the kernel has no packed format.
  Index workspace;
  Index packed_bytes;
  char packed_format[64];  // Plans for one `w` and `flip` with equal formats can share a copy.
  double cost;             // Estimated seconds for one call.
  alignas(16) unsigned char state[4096];

  template <class State>
  HC_INLINE State& emplace() {
    static_assert(sizeof(State) <= sizeof(state) && alignof(State) <= 16);
    static_assert(std::is_trivially_copyable_v<State>);
    return *new (state) State{};
  }
};

// Planners return null, or the reason for a refusal. They see only consistent problems without an
// empty axis, whose sizes and offsets are below kMaxExtent.
using ConvPlanner = const char*(const ConvProblem&, const Options&, Plan&);
using MatmulPlanner = const char*(const MatmulProblem&, const Options&, Plan&);

constexpr Index kMaxExtent = Index{1} << 44;
constexpr int kMaxThreads = 256;

// The name of the index-th instruction set that this machine can run, best first; then null.
const char* instruction_set(int index);

const char* plan_conv(const char* name, const char* isa, const ConvProblem&, const Options&, Plan&);
const char* plan_matmul(const char* name, const char* isa, const MatmulProblem&, const Options&,
                        Plan&);

}  // namespace heurcache
