#include "conv/int8/images.h"

namespace heurcache::HC_ISA {
namespace {

// Calls body(view, done, count) for runs of evenly spaced pixels. A view's rows are pixels and its
// columns are channels.
template <class Body>
HC_INLINE void for_runs(const Tensor& t, void* data, Index image, Index channel, Index first_pixel,
                        Index pixels, const Body& body) {
  const Index width = t.shape[3], step = t.strides[width == 1 ? 2 : 3];
  const bool one_run = t.strides[2] == width * step;
  const View plane =
      View{data, t.dtype, step, t.strides[1]}.moved(image * t.strides[0] + channel * t.strides[1]);
  for (Index done = 0, count; done < pixels; done += count) {
    const Index y = (first_pixel + done) / width, x = (first_pixel + done) % width;
    count = one_run ? pixels : min(pixels - done, width - x);
    body(plane.moved(y * t.strides[2] + x * step), done, count);
  }
}

// As `store_int16`, but it leaves the next pixel alone.
HC_INLINE void store_int16_exactly(const std::int32_t* values, Index count, std::int32_t zero,
                                   std::int16_t* target) {
  const Index whole = count / kLanes * kLanes;
  store_int16(values, whole, zero, target);
  for (Index i = whole; i < count; ++i) target[i] = std::int16_t(values[i] - zero);
}

}  // namespace

void stage_band(const ConvProblem& p, void* const* operands, Index image, const Band& band,
                std::int32_t* wide) {
  const Index width = p.x.shape[3], left = p.pad_before[1], line = band.width * band.pitch;
  const Index first = min(max<Index>(band.top - p.pad_before[0], 0), p.x.shape[2]);
  const Index last = max(first, min(band.top + band.rows - p.pad_before[0], p.x.shape[2]));
  for (Index row = 0; row < band.rows; ++row) {
    std::int16_t* values = band.values + row * line;
    const Index y = band.top + row - p.pad_before[0];
    if (y < first || y >= last) {
      __builtin_memset(values, 0, line * 2);
    } else if (band.width > width) {
      __builtin_memset(values, 0, left * band.pitch * 2);
      __builtin_memset(values + (left + width) * band.pitch, 0,
                       (band.width - left - width) * band.pitch * 2);
    }
  }

  const Quant quant{static_cast<const std::int32_t*>(operands[kConvQuant]), p.out.shape[1]};
  const std::int32_t zero = quant.input_zero();
  const Index pixels = (last - first) * width, pitch = band.pitch;
  const Index piece = pixels ? even_part(pixels, kStagePixels, 1) : 1;
  for (Index start = 0; start < pixels; start += piece) {
    const Index count = min(piece, pixels - start);
    for (Index c = 0; c < band.channels; c += kStageChannels) {
      const Index channels = min(kStageChannels, band.channels - c);
      for_runs(p.x, operands[kConvX], image, band.first_channel + c, first * width + start, count,
               [&](const View& view, Index done, Index run) HC_LAMBDA {
                 read_block(view, run, channels, wide + done * kStageChannels, kStageChannels);
               });
      const Index row = first + start / width + p.pad_before[0] - band.top;
      Index x = start % width;
      std::int16_t* target = band.values + row * line + (left + x) * pitch + c;
      for (Index i = 0; i < count; ++i, target += pitch) {
        store_int16_exactly(wide + i * kStageChannels, channels, zero, target);
        if (++x == width) x = 0, target += line - width * pitch;
      }
    }
  }
}

void write_sums(const ConvProblem& p, void* const* operands, const IntegerEpilogue& epilogue,
                const Sums& s) {
  const auto runs = [&](const Tensor& t, int operand, Index pixels, const auto& body) HC_LAMBDA {
    for_runs(t, operands[operand], s.image, s.first_channel, s.first_pixel, pixels, body);
  };
  std::int32_t* bias = p.bias.present() ? s.spare : nullptr;
  std::int32_t* z = p.z.present() ? s.spare + s.pitch : nullptr;
  if (bias) {
    runs(p.bias, kConvBias, 1, [&](const View& view, Index, Index) HC_LAMBDA {
      read_block(view, 1, s.channels, bias, 0);
    });
  }
  if (z) {
    runs(p.z, kConvZ, s.pixels, [&](const View& view, Index done, Index count) HC_LAMBDA {
      read_block(view, count, s.channels, z + done * s.pitch, s.pitch);
    });
  }
  const Quant quant{static_cast<const std::int32_t*>(operands[kConvQuant]), p.out.shape[1]};
  finish_sums(s.values, s.pitch, s.pixels, s.channels, epilogue, quant, s.first_channel, bias, z);
  runs(p.out, kConvOut, s.pixels, [&](const View& view, Index done, Index count) HC_LAMBDA {
    write_block(s.values + done * s.pitch, s.pitch, count, s.channels, view);
  });
}

const char* check_channel_bias(const ConvProblem& p) {
  for (int axis = 0; p.bias.present() && axis < 4; ++axis) {
    if (axis != 1 && p.bias.shape[axis] > 1 && p.bias.strides[axis]) {
      return "needs a bias that is the same all over a channel";
    }
  }
  return nullptr;
}

const char* check_integer_conv(const ConvProblem& p, const Options& options,
                               IntegerEpilogue& epilogue) {
  if (!is_8_bit(p.x.dtype) || !is_8_bit(p.w.dtype)) return "needs 8-bit integers";
  if (sum_type(p.out.dtype) != DType::kInt32) return "writes only int32 or 8-bit integers";
  if (p.z.present() && sum_type(p.z.dtype) != DType::kInt32) return "needs an integer z";
  if (p.activation > Activation::kRelu) return "its only activation is ReLU";
  if (p.bias.present() && p.bias.dtype != DType::kInt32) return "needs an int32 bias";
  if (const char* refusal = check_channel_bias(p)) return refusal;
  epilogue = integer_epilogue(p.out.dtype, options);
  epilogue.relu = p.activation == Activation::kRelu;
  epilogue.narrow_z = is_8_bit(p.z.dtype);
  return nullptr;
}

void read_filters(const ConvProblem& p, void* data, const Quant& quant, Index first_filter,
                  Index filters, Index first_channel, Index channels, std::int32_t* target) {
  const Index *shape = p.w.shape, *strides = p.w.strides, taps = shape[2] * shape[3];
  const View w = View{data, p.w.dtype, 1, strides[0]}.moved(first_filter * strides[0] +
                                                            first_channel * strides[1]);
  const bool dense = (shape[3] == 1 || strides[3] == 1) &&
                     (shape[2] == 1 || strides[2] == shape[3]) && strides[1] == taps;
  if (dense && !p.flip) {
    read_block(w, channels * taps, filters, target, kLanes);
  } else {
    for (Index tap = 0; tap < taps; ++tap) {
      const Index source = p.flip ? taps - 1 - tap : tap;
      View one = w.moved(source / shape[3] * strides[2] + source % shape[3] * strides[3]);
      one.row = strides[1];
      read_block(one, channels, filters, target + tap * kLanes, taps * kLanes);
    }
  }
  const Ints zeros = quant.weight_zeros(first_filter), used = lane_numbers() < int(filters);
  for (Index i = 0; i < channels * taps; ++i, target += kLanes) {
    store(target, wrapping_add(load(target), -zeros) & used);
  }
}

}  // namespace heurcache::HC_ISA
