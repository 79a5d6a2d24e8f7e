// Modules and launches. A "cubin" is the path of a shared library that the stand-in for nvcc built.
#include <dlfcn.h>

#include <cstring>
#include <string>
#include <utility>

#include "driver.h"
#include "threads.h"

struct CUfunc_st {
  emu::Kernel kernel;
  CUcontext context;
  size_t max_shared_bytes = 48 * 1024;
};

namespace {

constexpr char kMagic[] = "EMU:";
size_t launches;
bool ignoring_launches, next_launch_faults;

bool fits(emu::Dim3 grid, emu::Dim3 block, unsigned max_threads) {
  const size_t threads = size_t{block.x} * block.y * block.z;
  return grid.x && grid.y && grid.z && grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535 &&
         threads && threads <= max_threads && block.z <= 64;
}

}  // namespace

extern "C" size_t emu_launch_count() { return launches; }

// The next kernel to be launched will use an illegal address when it runs.
extern "C" void emu_fault_in_next_launch() { next_launch_faults = true; }

// Makes launching take no time, so that the caller's own can be measured.
extern "C" void emu_ignore_launches(bool ignoring) { ignoring_launches = ignoring; }

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned option_count,
                            CUjit_option* options, void** values) {
  EMU_ENTER();
  for (unsigned i = 0; i < option_count; ++i) {
    // PyCUDA reads back how much was logged.
    if (options[i] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES ||
        options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) {
      values[i] = nullptr;
    }
  }
  const char* text = static_cast<const char*>(image);
  if (strncmp(text, kMagic, strlen(kMagic))) return CUDA_ERROR_INVALID_IMAGE;
  *module = static_cast<CUmodule>(dlopen(text + strlen(kMagic), RTLD_NOW | RTLD_LOCAL));
  return *module ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return cuModuleLoadDataEx(module, image, 0, nullptr, nullptr);
}

CUresult cuModuleUnload(CUmodule) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  EMU_ENTER();
  void* describe = dlsym(module, (std::string("emu_describe_") + name).c_str());
  if (!describe) return CUDA_ERROR_NOT_FOUND;
  *function = new CUfunc_st{{}, emu::current_context()};
  reinterpret_cast<void (*)(emu::Kernel*)>(describe)(&(*function)->kernel);
  return CUDA_SUCCESS;
}

// Deprecated, but PyCUDA calls it before each launch.
CUresult cuFuncSetBlockShape(CUfunction, int, int, int) { return CUDA_SUCCESS; }

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_ERROR_NOT_SUPPORTED;
  if (static_cast<size_t>(value) > emu::kMaxSharedBytes) return CUDA_ERROR_INVALID_VALUE;
  function->max_shared_bytes = value;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameter_list, void** extra) {
  if (ignoring_launches) return CUDA_SUCCESS;
  EMU_ENTER();
  if (parameter_list || !extra) return CUDA_ERROR_NOT_SUPPORTED;  // callers pass one buffer
  if (function->context != emu::current_context()) return CUDA_ERROR_INVALID_HANDLE;
  const char* buffer = nullptr;
  size_t bytes = 0;
  for (; *extra != CU_LAUNCH_PARAM_END; extra += 2) {
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = static_cast<const char*>(extra[1]);
    if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE) bytes = *static_cast<size_t*>(extra[1]);
  }
  const emu::Dim3 grid{grid_x, grid_y, grid_z}, block{block_x, block_y, block_z};
  const emu::Kernel kernel = function->kernel;
  if (!fits(grid, block, kernel.max_threads) || shared_bytes > function->max_shared_bytes ||
      bytes != kernel.parameter_bytes || bytes > 4096) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  ++launches;
  const bool faults = std::exchange(next_launch_faults, false);
  return emu::enqueue(stream, [=, parameters = std::string(buffer, bytes)] {
    if (faults) function->context->sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
    if (function->context->sticky_error) return;
    emu::run_grid(kernel, grid, block, shared_bytes, parameters.data());
  });
}
