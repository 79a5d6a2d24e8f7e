// The thread pool. It grows on demand, serves several callers at once and survives fork.
#pragma once

#include "abi.h"

namespace heurcache {

using Task = void (*)(const void* context, Index item, int slot);

void run_on_pool(int threads, Index count, Task task, const void* context);

// Returns whether the call is to be abandoned, as after Ctrl-C. It costs a few nanoseconds. An item
// or a serial loop that can take over 50 ms asks now and then, and returns if so.
bool interrupted();

// `interrupted` asks this function about ten times a second, on the main thread alone. Once it has
// said yes, it is asked every time until it says no. Whoever sets it must discard such a call.
void set_interrupt_check(bool (*check)());

// Calls body(item, slot) for each item in [0, count) and returns when all are done. Calls that run
// at the same time have different slots, all below `threads`, so a slot can index a workspace.
// The caller works too, and does everything itself if no worker is free: an item must never wait
// for another. Claiming an item costs an atomic add, so it should be a microsecond's work or more.
// Once the call is `interrupted`, the items that have not begun are skipped.
template <class Body>
HC_INLINE void parallel_for(int threads, Index count, const Body& body) {
  const Task task = [](const void* context, Index item, int slot) {
    (*static_cast<const Body*>(context))(item, slot);
  };
  run_on_pool(threads, count, task, &body);
}

}  // namespace heurcache
