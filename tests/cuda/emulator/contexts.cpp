// Devices and contexts. There are two devices, so that mixing them can be tested.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "driver.h"
#include "threads.h"

namespace {

using emu::kDevices;
CUctx_st primary_contexts[kDevices] = {{0}, {1}};
pid_t initialised_by;
thread_local std::vector<CUcontext> context_stack;

}  // namespace

namespace emu {

std::recursive_mutex& driver_mutex() {
  static auto* mutex = new std::recursive_mutex;  // outlives every other library's destructors
  return *mutex;
}

CUresult check_context() {
  if (initialised_by != getpid()) return CUDA_ERROR_NOT_INITIALIZED;
  return context_stack.empty() ? CUDA_ERROR_INVALID_CONTEXT : context_stack.back()->sticky_error;
}

CUcontext current_context() { return context_stack.back(); }

}  // namespace emu

// A real process cannot recover, but the next test must.
extern "C" void emu_clear_errors() {
  for (CUctx_st& context : primary_contexts) context.sticky_error = CUDA_SUCCESS;
}

CUresult cuInit(unsigned) {
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  if (visible && !*visible) return CUDA_ERROR_NO_DEVICE;
  if (!initialised_by) initialised_by = getpid();
  return initialised_by == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  static thread_local char buffer[32];
  snprintf(buffer, sizeof buffer, "emulated error %d", error);
  *text = buffer;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = kDevices;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return 0 <= ordinal && ordinal < kDevices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  snprintf(name, size, "Emulated GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice) {
  *major = 9;
  *minor = 0;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  const std::pair<CUdevice_attribute, int> known[] = {
      {CU_DEVICE_ATTRIBUTE_WARP_SIZE, emu::kWarp},
      {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, emu::kMaxThreads},
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16},
      {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, 65536},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, 48 * 1024},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, emu::kMaxSharedBytes},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0},
  };
  for (const auto& [name, known_value] : known) {
    if (name != attribute) continue;
    *value = known_value;
    return CUDA_SUCCESS;
  }
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = &primary_contexts[device];
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }

CUresult cuCtxCreate(CUcontext* context, CUctxCreateParams*, unsigned, CUdevice device) {
  *context = new CUctx_st{device};
  return cuCtxPushCurrent(*context);
}

CUresult cuCtxDetach(CUcontext) { return cuCtxPopCurrent(nullptr); }

CUresult cuCtxPushCurrent(CUcontext context) {
  if (initialised_by != getpid()) return CUDA_ERROR_NOT_INITIALIZED;
  context_stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  if (context) *context = context_stack.back();
  context_stack.pop_back();
  return CUDA_SUCCESS;
}

// This is how the runtime, and so PyTorch, changes device.
CUresult cuCtxSetCurrent(CUcontext context) {
  if (!context_stack.empty()) context_stack.pop_back();
  return context ? cuCtxPushCurrent(context) : CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = context_stack.empty() ? nullptr : context_stack.back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  *device = emu::current_context()->device;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  EMU_ENTER();
  return emu::finish_all();
}
