#include "threads.h"

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace emu {

Place place;

namespace {

constexpr size_t kStackBytes = 64 * 1024;

enum class State { kReady, kAtWarpOperation, kAtBarrier, kDone };

struct Fiber {
  jmp_buf resume;
  bool started;
  State state;
  WarpOperation operation;
};

Fiber fibers[kMaxThreads];
void* warp_operands[kWarp];
jmp_buf scheduler;
unsigned running;
const Kernel* kernel;
const char* parameters;

// swapcontext makes a system call on each switch, so contexts only start fibers and jumps do the
// rest.
void pause(State state) {
  fibers[running].state = state;
  if (!_setjmp(fibers[running].resume)) _longjmp(scheduler, 1);
}

void fiber_main() {
  for (;;) {
    discard_copies();
    kernel->run(parameters);
    pause(State::kDone);
  }
}

[[noreturn]] void start_fiber() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = malloc(kStackBytes);
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, fiber_main, 0);
  fibers[running].started = true;
  setcontext(&context);
  fault("cannot start a fiber");
}

__attribute__((noinline)) void resume(unsigned thread) {
  const Dim3 size = place.block_size;
  running = thread;
  place.thread = {thread % size.x, thread / size.x % size.y, thread / size.x / size.y};
  if (_setjmp(scheduler)) return;
  if (!fibers[running].started) start_fiber();
  _longjmp(fibers[running].resume, 1);
}

// Runs one warp as far as the next barrier. Warps thus drift as far apart as the barriers allow,
// which turns a missing barrier into a wrong result.
void run_warp(unsigned first, unsigned end) {
  for (;;) {
    unsigned waiting = 0;
    for (unsigned thread = first; thread < end; ++thread) {
      if (fibers[thread].state == State::kReady) resume(thread);
      waiting += fibers[thread].state == State::kAtWarpOperation;
    }
    if (waiting == 0) return;
    if (waiting != kWarp) fault("only part of a warp reached a warp-wide instruction");
    for (unsigned thread = first; thread < end; ++thread) {
      if (fibers[thread].operation != fibers[first].operation) fault("a warp diverged");
      fibers[thread].state = State::kReady;
    }
    fibers[first].operation(warp_operands);
  }
}

void run_block(unsigned threads, bool backwards) {
  const unsigned warps = (threads + kWarp - 1) / kWarp;
  for (unsigned thread = 0; thread < threads; ++thread) fibers[thread].state = State::kReady;
  for (bool unfinished = true; unfinished;) {
    for (unsigned i = 0; i < warps; ++i) {
      const unsigned first = (backwards ? warps - 1 - i : i) * kWarp;
      run_warp(first, std::min(first + kWarp, threads));
    }
    unfinished = false;
    for (unsigned thread = 0; thread < threads; ++thread) {
      if (fibers[thread].state != State::kAtBarrier) continue;
      fibers[thread].state = State::kReady;
      unfinished = true;
    }
  }
}

// The address of a guard page that has room for any block's shared memory before it.
char* shared_end() {
  static char* const end = [] {
    const size_t page = getpagesize(), bytes = (kMaxSharedBytes / page + 1) * page;
    void* area = mmap(nullptr, bytes + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(area, bytes, PROT_READ | PROT_WRITE);
    return static_cast<char*>(area) + bytes;
  }();
  return end;
}

}  // namespace

void run_grid(const Kernel& launched, Dim3 grid, Dim3 block, size_t shared_bytes,
              const char* buffer) {
  kernel = &launched;
  parameters = buffer;
  place.grid_size = grid;
  place.block_size = block;
  place.shared_bytes = shared_bytes;
  place.shared = shared_end() - (shared_bytes + 15) / 16 * 16;
  for (unsigned z = 0; z < grid.z; ++z) {
    for (unsigned y = 0; y < grid.y; ++y) {
      for (unsigned x = 0; x < grid.x; ++x) {
        place.block = {x, y, z};
        memset(place.shared, 0xff, shared_bytes);  // NaN in every floating-point type
        run_block(block.x * block.y * block.z, (x + y + z) % 2);
      }
    }
  }
}

unsigned thread_number() { return running; }

void sync_block() { pause(State::kAtBarrier); }

void run_as_warp(WarpOperation operation, void* operands) {
  fibers[running].operation = operation;
  warp_operands[running % kWarp] = operands;
  pause(State::kAtWarpOperation);
}

void fault(const char* what) {
  fprintf(stderr, "emulated GPU: %s\n", what);
  abort();
}

}  // namespace emu
