// The few cuBLAS functions that heurcache calls, from their documentation: matrices are
// column-major, and a leading dimension that is too small is an error.
#include <algorithm>

#include "blas.h"

namespace {

struct Handle {
  CUstream stream = nullptr;
  bool has_workspace = false;
  CUdeviceptr workspace = 0;
  size_t workspace_bytes = 0;
};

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
