// How the 8-bit convolutions read their input and write their result. In between, both are stored
// with channels last, whatever the operands' own order.
#pragma once

#include "conv/problem.h"
#include "simd/quant.h"

namespace heurcache::HC_ISA {

// Pixels and channels that are widened together. 64 bytes of a plane are one cache line.
constexpr Index kStagePixels = 64;
constexpr Index kStageChannels = 64;
constexpr Index kStageBytes = kStagePixels * kStageChannels * 4;

// A part of the padded input, in 16-bit values less the zero point.
struct Band {
  std::int16_t* values;
  Index top, rows;  // In the padded image.
  Index width;      // From its left edge.
  Index first_channel, channels;
  Index pitch;  // Values from one pixel to the next.
};

// Fills a band. It uses kStageBytes at `wide`.
void stage_band(const ConvProblem& p, void* const* operands, Index image, const Band& band,
                std::int32_t* wide);

// Sums for consecutive pixels of one image. `spare` has room for a block of one more row.
struct Sums {
  std::int32_t *values, *spare;
  Index pitch;
  Index image;
  Index first_pixel, pixels;
  Index first_channel, channels;
};

// Runs the epilogue, and writes the results.
void write_sums(const ConvProblem& p, void* const* operands, const IntegerEpilogue& epilogue,
                const Sums& sums);

// Returns a refusal if the bias varies within a channel.
const char* check_channel_bias(const ConvProblem& p);

// Returns a refusal, or fills `epilogue`.
const char* check_integer_conv(const ConvProblem& p, const Options& options,
                               IntegerEpilogue& epilogue);

// The two plans of the kernel "int8". Each state must fit in kIntegerStateBytes.
const char* plan_widened_bytes(const ConvProblem& p, const Options& options, NativeKernel& kernel);
const char* plan_byte_pairs(const ConvProblem& p, const Options& options, NativeKernel& kernel);
constexpr std::size_t kIntegerStateBytes = 1920;

// Cycles for stage_band or write_sums to move one element of a tensor.
HC_INLINE double image_cycles(const Tensor& t) {
  const bool scattered = t.dtype == DType::kInt32 && t.strides[1] != 1;
  const double move = move_cycles({nullptr, t.dtype, t.strides[3], t.strides[1]});
  return t.shape[1] < kLanes ? 2.5 : (scattered ? 6.0 : 2.0) / kLanes + move;
}

// Reads up to kLanes filters, less their zero points, as one vector for each channel and tap. The
// taps are reversed if the problem has `flip`.
void read_filters(const ConvProblem& p, void* w, const Quant& quant, Index first_filter,
                  Index filters, Index first_channel, Index channels, std::int32_t* target);

}  // namespace heurcache::HC_ISA
