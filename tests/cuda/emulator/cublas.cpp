// The few cuBLAS functions that heurcache calls, from their documentation: matrices are
// column-major, and a leading dimension that is too small is an error.
#include <library_types.h>

#include <algorithm>

#include "driver.h"
#include "formats.h"

namespace {

enum Status { kSuccess = 0, kNotInitialized = 1, kInvalidValue = 7, kNotSupported = 15 };
enum Compute { k32F = 68, k32FFastTf32 = 77, k64F = 70 };

struct Handle {
  CUstream stream = nullptr;
  bool has_workspace = false;
  CUdeviceptr workspace = 0;
  size_t workspace_bytes = 0;
};

double read(const void* data, cudaDataType type, long long i) {
  if (type == CUDA_R_16F) return emu::from_half(static_cast<const uint16_t*>(data)[i]);
  if (type == CUDA_R_16BF) return emu::from_bfloat(static_cast<const uint16_t*>(data)[i]);
  if (type == CUDA_R_32F) return static_cast<const float*>(data)[i];
  return static_cast<const double*>(data)[i];
}

void write(void* data, cudaDataType type, long long i, double value) {
  if (type == CUDA_R_16F) static_cast<uint16_t*>(data)[i] = emu::to_half(value);
  if (type == CUDA_R_16BF) static_cast<uint16_t*>(data)[i] = emu::to_bfloat(value);
  if (type == CUDA_R_32F) static_cast<float*>(data)[i] = value;
  if (type == CUDA_R_64F) static_cast<double*>(data)[i] = value;
}

bool is_supported(int compute, cudaDataType operands, cudaDataType result) {
  if (compute == k64F) return operands == CUDA_R_64F && result == CUDA_R_64F;
  if (compute == k32FFastTf32) return operands == CUDA_R_32F && result == CUDA_R_32F;
  const bool narrow = operands == CUDA_R_16F || operands == CUDA_R_16BF;
  return compute == k32F && (narrow || operands == CUDA_R_32F) &&
         (result == operands || result == CUDA_R_32F);
}

}  // namespace

extern "C" {

int cublasCreate_v2(Handle** handle) {
  const std::lock_guard lock(emu::driver_mutex());
  if (emu::check_context() || emu::forbid_capture()) return kNotInitialized;
  *handle = new Handle;
  return kSuccess;
}

int cublasGetProperty(libraryPropertyType property, int* value) {
  *value = property == MAJOR_VERSION ? CUDA_VERSION / 1000 : 0;
  return kSuccess;
}

int cublasSetStream_v2(Handle* handle, CUstream stream) {
  handle->stream = stream;
  handle->has_workspace = false;
  return kSuccess;
}

int cublasSetWorkspace_v2(Handle* handle, CUdeviceptr workspace, size_t bytes) {
  if (workspace % 256) return kInvalidValue;
  *handle = {handle->stream, true, workspace, bytes};
  return kSuccess;
}

int cublasSetMathMode(Handle*, int) { return kSuccess; }

int cublasGemmStridedBatchedEx(Handle* handle, int transpose_a, int transpose_b, int m, int n,
                               int k, const void* alpha, const void* a, cudaDataType a_type,
                               int lda, long long a_stride, const void* b, cudaDataType b_type,
                               int ldb, long long b_stride, const void* beta, void* c,
                               cudaDataType c_type, int ldc, long long c_stride, int batch,
                               int compute, int) {
  const std::lock_guard lock(emu::driver_mutex());
  if (emu::check_context()) return kNotInitialized;
  if (lda < std::max(1, transpose_a ? k : m) || ldb < std::max(1, transpose_b ? n : k) ||
      ldc < std::max(1, m) || std::min({m, n, k, batch}) < 0) {
    return kInvalidValue;
  }
  if (a_type != b_type || !is_supported(compute, a_type, c_type)) return kNotSupported;
  // The real library would allocate its own, which no limit of the caller's bounds.
  if (!handle->has_workspace) return kInvalidValue;
  if (cuMemsetD8Async(handle->workspace, 0xff, handle->workspace_bytes, handle->stream)) {
    return kInvalidValue;
  }
  const cudaDataType scale_type = compute == k64F ? CUDA_R_64F : CUDA_R_32F;
  const double scale = read(alpha, scale_type, 0), keep = read(beta, scale_type, 0);
  emu::enqueue(handle->stream, [=] {
    for (long long z = 0; z < batch; ++z) {
      for (long long j = 0; j < n; ++j) {
        for (long long i = 0; i < m; ++i) {
          double sum = 0;
          for (long long p = 0; p < k; ++p) {
            sum += read(a, a_type, z * a_stride + (transpose_a ? p + i * lda : i + p * lda)) *
                   read(b, b_type, z * b_stride + (transpose_b ? j + p * ldb : p + j * ldb));
          }
          const long long at = z * c_stride + i + j * ldc;
          write(c, c_type, at, scale * sum + (keep ? keep * read(c, c_type, at) : 0));
        }
      }
    }
  });
  return kSuccess;
}

}  // extern "C"
