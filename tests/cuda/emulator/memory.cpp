// Device memory is host memory that starts out as NaN and lies between two guard pages.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <vector>

#include "driver.h"

namespace {

struct Allocation {
  size_t bytes;
  CUcontext context;
  void* mapping;
  size_t mapped_bytes;
};

auto& allocations = *new std::map<CUdeviceptr, Allocation>;
size_t used_bytes, allocation_count, transferred_bytes;
size_t capacity = size_t{1} << 32;

size_t round_up(size_t n, size_t multiple) { return (n + multiple - 1) / multiple * multiple; }

void* host(CUdeviceptr pointer) { return reinterpret_cast<void*>(pointer); }

const Allocation* find(CUdeviceptr pointer, size_t bytes) {
  auto found = allocations.upper_bound(pointer);
  if (found == allocations.begin()) return nullptr;
  --found;
  return pointer + bytes <= found->first + found->second.bytes ? &found->second : nullptr;
}

CUresult check_range(CUdeviceptr pointer, size_t bytes) {
  return !bytes || find(pointer, bytes) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

// Lets a test run the device out of memory.
extern "C" void emu_leave_free(size_t bytes) { capacity = used_bytes + bytes; }

extern "C" size_t emu_allocation_count() { return allocation_count; }

// Between the host and the devices.
extern "C" size_t emu_transferred_bytes() { return transferred_bytes; }

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  EMU_ENTER();
  *free = capacity - used_bytes;
  *total = capacity;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* pointer, size_t bytes) {
  EMU_ENTER();
  EMU_TRY(emu::forbid_capture());
  if (!bytes) return CUDA_ERROR_INVALID_VALUE;
  if (bytes > capacity - used_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
  const size_t page = getpagesize(), open = round_up(bytes, page), mapped = open + 2 * page;
  void* mapping = mmap(nullptr, mapped, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
  char* start = static_cast<char*>(mapping) + page;
  mprotect(start, open, PROT_READ | PROT_WRITE);
  memset(start, 0xff, open);
  // A real driver aligns to 256 bytes. With 16, a shorter overrun reaches the guard page.
  *pointer = reinterpret_cast<CUdeviceptr>(start + open - round_up(bytes, 16));
  allocations[*pointer] = {bytes, emu::current_context(), mapping, mapped};
  used_bytes += bytes;
  ++allocation_count;
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr pointer) {
  EMU_ENTER();
  const auto found = allocations.find(pointer);
  if (found == allocations.end()) return CUDA_ERROR_INVALID_VALUE;
  EMU_TRY(emu::finish_all());
  munmap(found->second.mapping, found->second.mapped_bytes);
  used_bytes -= found->second.bytes;
  allocations.erase(found);
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr pointer) {
  const std::lock_guard lock(emu::driver_mutex());
  const Allocation* allocation = find(pointer, 1);
  if (!allocation) return CUDA_ERROR_INVALID_VALUE;
  if (attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) {
    *static_cast<int*>(value) = allocation->context->device;
    return CUDA_SUCCESS;
  }
  if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT) {
    *static_cast<CUcontext*>(value) = allocation->context;
    return CUDA_SUCCESS;
  }
  return CUDA_ERROR_NOT_SUPPORTED;
}

// As with pageable memory on a real driver, the source is read before the call returns.
CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, size_t bytes, CUstream stream) {
  EMU_ENTER();
  EMU_TRY(check_range(target, bytes));
  transferred_bytes += bytes;
  const char* first = static_cast<const char*>(source);
  return emu::enqueue(stream, [target, staged = std::vector<char>(first, first + bytes)] {
    memcpy(host(target), staged.data(), staged.size());
  });
}

CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr source, size_t bytes, CUstream stream) {
  EMU_ENTER();
  EMU_TRY(check_range(source, bytes));
  EMU_TRY(emu::finish(stream));
  memcpy(target, host(source), bytes);
  transferred_bytes += bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream) {
  EMU_ENTER();
  EMU_TRY(check_range(target, bytes));
  EMU_TRY(check_range(source, bytes));
  return emu::enqueue(stream, [=] { memmove(host(target), host(source), bytes); });
}

CUresult cuMemsetD8Async(CUdeviceptr target, unsigned char value, size_t bytes, CUstream stream) {
  EMU_ENTER();
  EMU_TRY(check_range(target, bytes));
  return emu::enqueue(stream, [=] { memset(host(target), value, bytes); });
}

CUresult cuMemcpyHtoD(CUdeviceptr target, const void* source, size_t bytes) {
  return cuMemcpyHtoDAsync(target, source, bytes, nullptr);
}

CUresult cuMemcpyDtoH(void* target, CUdeviceptr source, size_t bytes) {
  return cuMemcpyDtoHAsync(target, source, bytes, nullptr);
}

CUresult cuMemcpyDtoD(CUdeviceptr target, CUdeviceptr source, size_t bytes) {
  return cuMemcpyDtoDAsync(target, source, bytes, nullptr);
}

CUresult cuMemsetD8(CUdeviceptr target, unsigned char value, size_t bytes) {
  return cuMemsetD8Async(target, value, bytes, nullptr);
}
