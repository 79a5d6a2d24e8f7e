// What the stand-ins for cuBLAS and cuBLASLt share.
#pragma once

#include <library_types.h>

#include "driver.h"
#include "formats.h"

enum Status { kSuccess = 0, kNotInitialized = 1, kInvalidValue = 7, kNotSupported = 15 };
enum Compute { k32F = 68, k32FFastTf32 = 77, k64F = 70 };

inline double read(const void* data, cudaDataType type, long long i) {
  if (type == CUDA_R_16F) return emu::from_half(static_cast<const uint16_t*>(data)[i]);
  if (type == CUDA_R_16BF) return emu::from_bfloat(static_cast<const uint16_t*>(data)[i]);
  if (type == CUDA_R_32F) return static_cast<const float*>(data)[i];
  return static_cast<const double*>(data)[i];
}

inline void write(void* data, cudaDataType type, long long i, double value) {
  if (type == CUDA_R_16F) static_cast<uint16_t*>(data)[i] = emu::to_half(value);
  if (type == CUDA_R_16BF) static_cast<uint16_t*>(data)[i] = emu::to_bfloat(value);
  if (type == CUDA_R_32F) static_cast<float*>(data)[i] = value;
  if (type == CUDA_R_64F) static_cast<double*>(data)[i] = value;
}

inline bool is_supported(int compute, cudaDataType operands, cudaDataType result) {
  if (compute == k64F) return operands == CUDA_R_64F && result == CUDA_R_64F;
  if (compute == k32FFastTf32) return operands == CUDA_R_32F && result == CUDA_R_32F;
  const bool narrow = operands == CUDA_R_16F || operands == CUDA_R_16BF;
  return compute == k32F && (narrow || operands == CUDA_R_32F) &&
         (result == operands || result == CUDA_R_32F);
}
