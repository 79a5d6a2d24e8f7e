// Lets a library's host arrays claim to be on device 0, through DLPack's exchange interface.
#include <cstdint>

namespace {

struct Tensor {
  void* data;
  int32_t device_type, device_id;
};

struct Exchange {
  uint32_t version[2];
  void* unused[4];
  int (*describe)(void* array, Tensor* tensor);
  void* current_stream;
};

constexpr int32_t kCuda = 2;
Exchange original, relabelled;

}  // namespace

extern "C" Exchange* emu_relabelled_exchange(const Exchange* exchange) {
  original = relabelled = *exchange;
  relabelled.describe = [](void* array, Tensor* tensor) {
    const int status = original.describe(array, tensor);
    tensor->device_type = kCuda;
    tensor->device_id = 0;
    return status;
  };
  return &relabelled;
}
