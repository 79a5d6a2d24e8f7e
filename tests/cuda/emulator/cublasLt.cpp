// The few cuBLASLt functions that heurcache calls, from their documentation.
#include <cmath>
#include <cstring>
#include <map>

#include "blas.h"

namespace {

enum { kTransposeA = 3, kEpilogue = 7, kBiasPointer = 8, kRelu = 2, kBias = 4 };
enum { kMaxWorkspace = 1, kReductionSchemes = 3, kInComputeType = 2 };

struct Attributes {
  std::map<int, uint64_t> values;
  int compute;

  int set(int attribute, const void* value, size_t bytes, bool is_wide) {
    if (bytes != (is_wide ? 8 : 4)) return kInvalidValue;
    memcpy(&values[attribute], value, bytes);
    return kSuccess;
  }
};

struct Layout {
  cudaDataType type;
  uint64_t rows, cols;
  int64_t leading;
};

struct Choice {
  uint64_t algorithm[8], workspace_bytes, rest[3];
};

bool relu_drops_nans;

}  // namespace

extern "C" {

// The documentation allows either.
void emu_let_relu_drop_nans(bool drops) { relu_drops_nans = drops; }

int cublasLtCreate(void** handle) {
  *handle = &relu_drops_nans;
  return emu::check_context() ? kNotInitialized : kSuccess;
}

int cublasLtMatmulDescCreate(Attributes** product, int compute, cudaDataType scale) {
  *product = new Attributes{{}, compute};
  return scale == CUDA_R_32F ? kSuccess : kNotSupported;
}

int cublasLtMatmulPreferenceCreate(Attributes** preference) {
  *preference = new Attributes{};
  return kSuccess;
}

int cublasLtMatrixLayoutCreate(Layout** layout, cudaDataType type, uint64_t rows, uint64_t cols,
                               int64_t leading) {
  *layout = new Layout{type, rows, cols, leading};
  return leading >= static_cast<int64_t>(rows) ? kSuccess : kInvalidValue;
}

int cublasLtMatmulDescDestroy(Attributes* product) { return delete product, kSuccess; }
int cublasLtMatmulPreferenceDestroy(Attributes* preference) { return delete preference, kSuccess; }
int cublasLtMatrixLayoutDestroy(Layout* layout) { return delete layout, kSuccess; }

int cublasLtMatmulDescSetAttribute(Attributes* product, int name, const void* value, size_t bytes) {
  return product->set(name, value, bytes, name == kBiasPointer);
}

int cublasLtMatmulPreferenceSetAttribute(Attributes* wishes, int name, const void* value,
                                         size_t bytes) {
  return wishes->set(name, value, bytes, name == kMaxWorkspace);
}

// The algorithm takes all the workspace that it may have.
int cublasLtMatmulAlgoGetHeuristic(void*, Attributes* product, Layout* a, Layout*, Layout*,
                                   Layout* d, Attributes* wishes, int, Choice* choice, int* count) {
  if (!is_supported(product->compute, a->type, d->type)) return kNotSupported;
  const uint64_t bytes = wishes->values[kMaxWorkspace];
  *choice = {{bytes}, bytes, {}};
  *count = wishes->values[kReductionSchemes] == kInComputeType;
  return kSuccess;
}

int cublasLtMatmul(void*, Attributes* product, const float* alpha, const void* a, Layout* of_a,
                   const void* b, Layout* of_b, const float* beta, const void* c, Layout* of_c,
                   void* d, Layout* of_d, const uint64_t* algorithm, CUdeviceptr workspace,
                   size_t workspace_bytes, CUstream stream) {
  const std::lock_guard lock(emu::driver_mutex());
  if (emu::check_context()) return kNotInitialized;
  const bool transposed = product->values[kTransposeA];
  const uint64_t m = of_d->rows, n = of_d->cols, k = of_b->rows;
  const uint64_t epilogue = product->values[kEpilogue];
  const void* bias = reinterpret_cast<void*>(product->values[kBiasPointer]);
  if (of_a->rows != (transposed ? k : m) || of_a->cols != (transposed ? m : k) || of_b->cols != n ||
      workspace % 256 || workspace_bytes < algorithm[0] || !c || (epilogue & kBias && !bias) ||
      cuMemsetD8Async(workspace, 0xff, algorithm[0], stream)) {
    return kInvalidValue;
  }
  emu::enqueue(stream, [=, scale = *alpha, keep = *beta, type = of_d->type, lda = of_a->leading,
                        ldb = of_b->leading, ldc = of_c->leading, ldd = of_d->leading] {
    for (uint64_t j = 0; j < n; ++j) {
      for (uint64_t i = 0; i < m; ++i) {
        double sum = 0;
        for (uint64_t p = 0; p < k; ++p) {
          sum += read(a, type, transposed ? p + i * lda : i + p * lda) * read(b, type, p + j * ldb);
        }
        sum = scale * sum + (keep ? keep * read(c, type, i + j * ldc) : 0);
        if (epilogue & kBias) sum += read(bias, type, i);
        if (epilogue & kRelu && (sum < 0 || (relu_drops_nans && std::isnan(sum)))) sum = 0;
        write(d, type, i + j * ldd, sum);
      }
    }
  });
  return kSuccess;
}

}  // extern "C"
