// The course of a call that the 8-bit convolutions share: pack the filters unless a layer already
// has, then share out the items.
#pragma once

#include "int8/images.h"
#include "runtime/pool.h"
#include "runtime/scratch.h"

namespace heurcache::HC_ISA {

struct IntegerConv {
  ConvProblem p;
  Finish finish;
  int threads;
  Index items;
  Index slot_bytes;
  Index weights_bytes;  // Of the packed filters, if each call packs them.
};

// State derives from IntegerConv.
template <class State, auto kPackAll, auto kRunItem>
HC_INLINE void finish_plan(const State& planned, Plan& plan) {
  plan.workspace = planned.slot_bytes * planned.threads + planned.weights_bytes;
  plan.pack = [](const void* state, void* const* operands) -> int {
    const State& s = *static_cast<const State*>(state);
    const Scratch scratch(s.slot_bytes * s.threads);
    if (!scratch) return kOutOfMemory;
    kPackAll(s, operands[kPackSource], operands[kPackQuant], scratch,
             static_cast<std::int32_t*>(operands[kPackTarget]));
    return kDone;
  };
  plan.run = [](const void* state, void* const* operands) -> int {
    const State& s = *static_cast<const State*>(state);
    const Scratch scratch(s.slot_bytes * s.threads + s.weights_bytes);
    if (!scratch) return kOutOfMemory;
    auto* packed = static_cast<std::int32_t*>(operands[kConvW]);
    if (!s.p.packed) {
      packed = scratch.at<std::int32_t>(s.slot_bytes * s.threads);
      kPackAll(s, operands[kConvW], operands[kConvQuant], scratch, packed);
    }
    parallel_for(s.threads, s.items, [&](Index item, int slot) {
      kRunItem(s, operands, packed, item, scratch.at<char>(slot * s.slot_bytes));
    });
    return kDone;
  };
}

}  // namespace heurcache::HC_ISA
