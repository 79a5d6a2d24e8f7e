// What the parts of the emulated libcuda share.
#pragma once

#include <cuda.h>

#include <functional>
#include <mutex>

struct CUctx_st {
  CUdevice device;
  // Set by a fault in a kernel. From then on, whatever needs the context fails with it.
  CUresult sticky_error = CUDA_SUCCESS;
};

namespace emu {

// Held by every entry point, so kernels never overlap.
std::recursive_mutex& driver_mutex();

constexpr int kDevices = 2;

// CUDA_SUCCESS if this process initialised the driver and this thread has a sound context.
CUresult check_context();
CUcontext current_context();

// Queues work. It runs only when something waits for it, so a missing wait gives a wrong result.
CUresult enqueue(CUstream stream, std::function<void()> work);

// Runs one stream's work, or that of all streams. Both are errors during a graph capture.
CUresult finish(CUstream stream);
CUresult finish_all();

// An error, which also spoils the capture, if a graph is being captured.
CUresult forbid_capture();

}  // namespace emu

#define EMU_TRY(call) \
  if (const CUresult status = (call)) return status

#define EMU_ENTER()                                \
  const std::lock_guard lock(emu::driver_mutex()); \
  EMU_TRY(emu::check_context())
