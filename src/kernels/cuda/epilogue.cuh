// From sums to results: bias, z, activation, and requantisation or a cast. It is steered at run
// time, so that one compiled kernel serves every combination; the commonest has a shorter form.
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

__device__ __forceinline__ float complementary_error(float value) { return erfcf(value); }
__device__ __forceinline__ double complementary_error(double value) { return erfc(value); }
__device__ __forceinline__ float hyperbolic_tangent(float value) { return tanhf(value); }
__device__ __forceinline__ double hyperbolic_tangent(double value) { return tanh(value); }

template <class T>
__device__ __forceinline__ T relu6(T value) {
  return value > 6 ? 6 : relu(value);
}

template <class T>
__device__ __forceinline__ T sigmoid(T value) {
  return 1 / (1 + exponential(-value));
}

template <class T>
__device__ __noinline__ T curve(T value, Activation activation, T slope) {
  switch (activation) {
    case kSigmoid:
      return sigmoid(value);
    case kHswish:
      return value * (relu6(value + 3) / 6);
    case kRelu6:
      return relu6(value);
    case kSilu:
      return value * sigmoid(value);
    case kGelu:
      return value * (complementary_error(value * T(-0.7071067811865476)) / 2);
    case kGeluTanh:
      return value * sigmoid(value * T(1.5957691216057308) * (1 + T(0.044715) * value * value));
    case kHsigmoid:
      return relu6(value + 3) / 6;
    case kTanh:
      return hyperbolic_tangent(value);
    case kLeakyRelu:
      return value < 0 ? value * slope : value;
    default:
      __trap();
      return value;
  }
}

template <class Sum>
__device__ __forceinline__ void activate(Sum (&run)[kRun], const Work& work) {
  const Activation activation = work.activation;
  if (activation == kRelu) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) run[i] = relu(run[i]);
  } else if constexpr (!kIsInteger<Sum>) {
    if (activation == kIdentity) return;
#pragma unroll
    for (int i = 0; i < kRun; ++i) run[i] = curve(run[i], activation, Sum(work.slope));
  }
}

// Follows core/quantised.pxi step by step, never fusing two, so that the bits match the CPU's.
__device__ __forceinline__ float rescale(int sum, bool has_z, int z, const Quantisation& quant,
                                         int channel, const Work& work) {
  const Activation activation = work.activation;
  float value = __fmul_rn(sum, quant.scale(kMultiplier, channel));
  if (has_z) {
    value = __fadd_rn(value, __fmul_rn(z - quant.z_zero(), quant.scale(kZMultiplier, channel)));
  }
  if (activation == kIdentity) return value;
  if (activation == kRelu) return relu(value);
  const float scale = quant.scale(kOutScale, channel);
  return curve(__fmul_rn(value, scale), activation, float(work.slope)) / scale;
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
        const float real = rescale(run[i], late_z, addend[i], quant, first + i, work);
        if (work.rescaling == kDequantise) {
          write_any(target + i * work.out.col, work.out.type, real);
        } else {
          run[i] = saturate(real, quant.out_zero(), work);
        }
      }
      if (work.rescaling == kDequantise) return;
    }
  }
  if (!kIsInteger<Sum> || work.rescaling == kKeep) activate(run, work);
  write_any_run<T>(target, work.out, run, count);
}

// Does what finish_run does where `work.common` applies, for the runs at one `col` of any rows.
template <class T>
struct CommonFinisher {
  using Sum = SumOf<T>;
  using Run = Vector<T, kRun>;
  char* out;
  const char *row_bias, *z;
  Sum bias[kRun], least;

  // `batch` is a position in row 0.
  __device__ __forceinline__ CommonFinisher(const Buffers& buffers, const Work& work,
                                            const Position& batch, int col) {
    const char* biases = buffers.bias ? buffers.bias + batch.offset(work.bias, col) : nullptr;
    out = buffers.out + batch.offset(work.out, col);
    z = buffers.z ? buffers.z + batch.offset(work.z, col) : nullptr;
    row_bias = work.bias.wide ? nullptr : biases;
    least = __uint_as_float(work.activation == kRelu ? 0 : 0xff800000);  // Else minus infinity.
#pragma unroll
    for (int i = 0; i < kRun; ++i) bias[i] = -0.0f;  // Adding this changes no number.
    if (work.bias.wide) add_run(bias, biases);
  }

  static __device__ __forceinline__ void add_run(Sum (&run)[kRun], const char* address) {
    const Run values = at<Run>(address);
#pragma unroll
    for (int i = 0; i < kRun; ++i) run[i] += Sum(values.item[i]);
  }

  __device__ __forceinline__ void finish(Sum (&run)[kRun], const Work& work, int row) const {
    if (row_bias) {
      const Sum value = at<T>(row_bias + row * work.common.bias_row);
#pragma unroll
      for (int i = 0; i < kRun; ++i) run[i] += value;
    }
#pragma unroll
    for (int i = 0; i < kRun; ++i) run[i] += bias[i];
    if (z) add_run(run, z + row * work.common.z_row);
    Run result;
#pragma unroll
    for (int i = 0; i < kRun; ++i) result.item[i] = T(run[i] < least ? least : run[i]);
    at<Run>(out + row * work.common.out_row) = result;
  }
};
