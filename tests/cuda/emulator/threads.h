// Runs CUDA threads as fibers, one block at a time.
#pragma once

#include "runtime.h"

namespace emu {

constexpr unsigned kWarp = 32;
constexpr unsigned kMaxThreads = 1024;
constexpr size_t kMaxSharedBytes = 227 * 1024;

void run_grid(const Kernel& kernel, Dim3 grid, Dim3 block, size_t shared_bytes,
              const char* parameters);

// The running thread's number within its block.
unsigned thread_number();

// Waits for all 32 lanes, then calls `operation` once with the `operands` of each.
using WarpOperation = void (*)(void* const* operands);
void run_as_warp(WarpOperation operation, void* operands);

// Forgets the asynchronous copies that the running thread never waited for.
void discard_copies();

// Ends the process: a kernel did something that is undefined on a GPU.
[[noreturn]] void fault(const char* what);

}  // namespace emu
