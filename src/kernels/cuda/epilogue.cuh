// From sums to results: bias, z, activation, and requantisation or a cast. It is steered at run
// time, so that one compiled kernel serves every combination.
#pragma once

#include "elements.cuh"

// The rows of Buffers::quant that follow its four scalars.
enum QuantRow : int { kWeightZero, kMultiplier, kZMultiplier, kOutScale };

struct Quantisation {
  const int* table;
  int channels;

  __device__ __forceinline__ int x_zero() const { return table ? table[0] : 0; }
  __device__ __forceinline__ int z_zero() const { return table[1]; }
  __device__ __forceinline__ int out_zero() const { return table[2]; }
  __device__ __forceinline__ int weight_zero(int channel) const {
    return table ? table[4 + channel] : 0;
  }
  __device__ __forceinline__ float scale(QuantRow row, int channel) const {
    return __uint_as_float(table[4 + static_cast<i64>(row) * channels + channel]);
  }
};

// Comparisons rather than fmax, which would turn NaN into a number.
template <class T>
__device__ __forceinline__ T relu(T value) {
  return value < 0 ? 0 : value;
}

__device__ __forceinline__ float exponential(float value) { return expf(value); }
__device__ __forceinline__ double exponential(double value) { return exp(value); }

template <class T>
__device__ __noinline__ T curve(T value, Activation activation) {
  if (activation == kSigmoid) return 1 / (1 + exponential(-value));
  const T gate = relu(value + 3);
  return value * ((gate > 6 ? 6 : gate) / 6);
}

template <class Sum>
__device__ __forceinline__ void activate(Sum (&run)[kRun], Activation activation) {
  if (activation == kRelu) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) run[i] = relu(run[i]);
  } else if constexpr (!kIsInteger<Sum>) {
    if (activation == kIdentity) return;
#pragma unroll
    for (int i = 0; i < kRun; ++i) run[i] = curve(run[i], activation);
  }
}

// Follows core/quantised.pxi step by step, never fusing two, so that the bits match the CPU's.
__device__ __forceinline__ float rescale(int sum, bool has_z, int z, const Quantisation& quant,
                                         int channel, Activation activation) {
  float value = __fmul_rn(sum, quant.scale(kMultiplier, channel));
  if (has_z) {
    value = __fadd_rn(value, __fmul_rn(z - quant.z_zero(), quant.scale(kZMultiplier, channel)));
  }
  if (activation == kIdentity) return value;
  if (activation == kRelu) return relu(value);
  const float scale = quant.scale(kOutScale, channel);
  return curve(__fmul_rn(value, scale), activation) / scale;
}

__device__ __forceinline__ int saturate(float value, int zero, const Work& work) {
  // Past 2^32 every zero point saturates, and within it the cast is defined.
  const float bounded = value > 0x1p32f ? 0x1p32f : value > -0x1p32f ? value : -0x1p32f;
  const i64 whole = static_cast<i64>(rintf(bounded)) + zero;
  return whole < work.lowest ? work.lowest : whole > work.highest ? work.highest : whole;
}

// Finishes the run of sums that starts at `col`, and writes it. T is the factors' type.
template <class T>
__device__ __forceinline__ void finish_run(SumOf<T> (&run)[kRun], const Buffers& buffers,
                                           const Work& work, const Position& position, int col) {
  using Sum = SumOf<T>;
  using Addend = typename Element<T>::Addend;
  const int count = min(work.cols - col, kRun);
  char* const target = buffers.out + position.offset(work.out, col);
  Sum addend[kRun] = {};
  if (buffers.bias) {
    read_any_run<Addend>(addend, buffers.bias + position.offset(work.bias, col), work.bias, count);
#pragma unroll
    for (int i = 0; i < kRun; ++i) run[i] = add(run[i], addend[i]);
  }
  // An 8-bit z has a scale of its own, and joins after the sums are scaled.
  const bool late_z = kIsInteger<Sum> && buffers.z && buffers.quant && work.z.type != kI32;
  if (buffers.z) {
    read_any_run<Addend>(addend, buffers.z + position.offset(work.z, col), work.z, count);
#pragma unroll
    for (int i = 0; i < kRun; ++i) run[i] = late_z ? run[i] : add(run[i], addend[i]);
  }
  if constexpr (kIsInteger<Sum>) {
    if (work.rescaling != kKeep) {
      const Quantisation quant{buffers.quant, work.channels};
      const int first = position.inner * work.channels_per_batch + col;
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        if (i >= count) continue;
        const float real = rescale(run[i], late_z, addend[i], quant, first + i, work.activation);
        if (work.rescaling == kDequantise) {
          write_any(target + i * work.out.col, work.out.type, real);
        } else {
          run[i] = saturate(real, quant.out_zero(), work);
        }
      }
      if (work.rescaling == kDequantise) return;
    }
  }
  if (!kIsInteger<Sum> || work.rescaling == kKeep) activate(run, work.activation);
  write_any_run<T>(target, work.out, run, count);
}
