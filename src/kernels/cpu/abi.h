// The interface between the CPU kernels and their callers. It knows no operator, and no Python.
//
// `plan` takes a problem and either fills a NativeKernel or returns a refusal: the reason why the
// kernel cannot take the problem. Planning allocates nothing. The NativeKernel then runs on any
// operands with the planned layout, from any number of threads at once, and never throws.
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
  kDeclined = 1,  // The kernel met values that it cannot take; `out` holds garbage.
  kOutOfMemory = 2,
};

using Function = int (*)(const void* state, void* const* operands);

enum class DType : int {
  kNone,  // The operand is absent.
#define HC_DTYPE(enumerator, name, bytes) enumerator,
#include "dtypes.def"
#undef HC_DTYPE
  kOther,
};

// Indexed by DType.
constexpr const char* kDTypeNames[] = {
    "none",
#define HC_DTYPE(enumerator, name, bytes) name,
#include "dtypes.def"
#undef HC_DTYPE
    "other",
};

HC_INLINE constexpr Index size_of(DType dtype) {
  switch (dtype) {
#define HC_DTYPE(enumerator, name, bytes) \
  case DType::enumerator:                 \
    return bytes;
#include "dtypes.def"
#undef HC_DTYPE
    default:
      return 0;
  }
}

enum class Activation : int {
  kNone,
#define HC_ACTIVATION(enumerator, name) enumerator,
#include "activations.def"
#undef HC_ACTIVATION
};

// Indexed by Activation.
constexpr const char* kActivationNames[] = {
    "none",
#define HC_ACTIVATION(enumerator, name) #name,
#include "activations.def"
#undef HC_ACTIVATION
};
constexpr int kActivationCount = sizeof kActivationNames / sizeof *kActivationNames;

constexpr int kMaxDims = 8;
constexpr int kMaxAttributeValues = 2 * kMaxDims;
constexpr int kMaxThreads = 256;
// Every tensor that a planner sees has no empty axis, and its size and offsets are below this.
constexpr Index kMaxExtent = Index{1} << 44;

// Strides count elements, and may be negative or zero. An operand points at its first logical
// element and is aligned to the element's size.
struct Tensor {
  DType dtype;
  int ndim;
  Index shape[kMaxDims];
  Index strides[kMaxDims];

  HC_INLINE bool present() const { return dtype != DType::kNone; }
};

// A named parameter of an operator: some integers, or one real number.
struct Attribute {
  const char* name;
  int count;
  Index integers[kMaxAttributeValues];
  bool is_real;
  double real;
};

// Any operator's problem. The operands are in the order in which NativeKernel::run takes them, and
// the result is the last. Each operator's problem.h says what they and the attributes mean.
struct Problem {
  int operand_count;
  const Tensor* operands;
  int attribute_count;
  const Attribute* attributes;
};

// The caller's choices: the thread count, and named integers that only the kernel understands.
struct Options {
  int threads;
  int count;
  const char* const* names;
  const Index* values;

  Index get(const char* name, Index otherwise) const;
};

// The operands of NativeKernel::pack. The packed weights are aligned to 64 bytes.
enum PackOperand { kPackSource, kPackTarget, kPackQuant };

struct NativeKernel {
  Function run;
  Function pack;    // Null if the kernel has no packed format.
  Index workspace;  // Bytes that one call uses.
  Index packed_bytes;
  char packed_format[64];  // Kernels with equal formats pack the same weights identically.
  double estimate;         // Seconds for one call, by the kernel's cost model.
  alignas(16) unsigned char state[4096];

  // Creates the state that `run` and `pack` receive.
  template <class State>
  HC_INLINE State& emplace() {
    static_assert(sizeof(State) <= sizeof(state) && alignof(State) <= 16);
    static_assert(std::is_trivially_copyable_v<State>);
    return *new (state) State{};
  }
};

// Fills `kernel` and returns null, or returns a refusal that is valid until this thread plans
// again.
const char* plan(const char* operator_name, const char* kernel_name, const char* isa,
                 const Problem& problem, Options options, NativeKernel& kernel);

// The name of the index-th instruction set that this machine can run, best first; then null.
const char* instruction_set(int index);

// The name of the index-th kernel that needs a feature which `isa` or this processor lacks; then
// null.
const char* unavailable_kernel(const char* isa, int index);

// The name of the index-th optional feature that this processor has; then null.
const char* feature(int index);

}  // namespace heurcache
