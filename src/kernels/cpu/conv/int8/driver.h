// The `pack` and `run` functions of both 8-bit convolutions. `run` packs the filters, unless they
// arrive packed, and then gives the items of work to the thread pool.
#pragma once

#include "conv/int8/images.h"
#include "runtime/thread_pool.h"
#include "runtime/workspace.h"

namespace heurcache::HC_ISA {

struct IntegerConv {
  ConvProblem p;
  IntegerEpilogue epilogue;
  int threads;
  Index items;
  Index slot_bytes;
  Index weights_bytes;  // Of the packed filters, if each call packs them.
};

// State derives from IntegerConv.
template <class State, auto kPackAll, auto kRunItem>
HC_INLINE void set_functions(const State& planned, NativeKernel& kernel) {
  kernel.workspace = planned.slot_bytes * planned.threads + planned.weights_bytes;
  kernel.pack = [](const void* state, void* const* operands) -> int {
    const State& s = *static_cast<const State*>(state);
    const Workspace workspace(s.slot_bytes * s.threads);
    if (!workspace) return kOutOfMemory;
    kPackAll(s, operands[kPackSource], operands[kPackQuant], workspace,
             static_cast<std::int32_t*>(operands[kPackTarget]));
    return kDone;
  };
  kernel.run = [](const void* state, void* const* operands) -> int {
    const State& s = *static_cast<const State*>(state);
    const Workspace workspace(s.slot_bytes * s.threads + s.weights_bytes);
    if (!workspace) return kOutOfMemory;
    auto* packed = static_cast<std::int32_t*>(operands[kConvW]);
    if (!s.p.packed) {
      packed = workspace.at<std::int32_t>(s.slot_bytes * s.threads);
      kPackAll(s, operands[kConvW], operands[kConvQuant], workspace, packed);
    }
    parallel_for(s.threads, s.items, [&](Index item, int slot) {
      kRunItem(s, operands, packed, item, workspace.at<char>(slot * s.slot_bytes));
    });
    return kDone;
  };
}

}  // namespace heurcache::HC_ISA
