// The sum as it is defined, a thread for each run: any strides, types, groups and zero points, and
// no workspace. A and B are the factors' types, and T is the type that they promote to.
#include "epilogue.cuh"

// The input that an output reads with a tap, which is given as its distance less the padding. For a
// transposed convolution it is -1 if the tap falls between two inputs.
__device__ __forceinline__ int input_of(int output, int tap, int stride, bool transposed) {
  if (!transposed) return output * stride + tap;
  return (output - tap) % stride ? -1 : (output - tap) / stride;
}

template <class T, class A, class B>
__device__ __forceinline__ void direct(const Buffers& buffers, const Work& work) {
  using Sum = SumOf<T>;
  const OwnRun own(work);
  if (own.batch >= work.batches) return;
  const Position position(work, own.batch, own.row);
  const Window& window = work.window;
  const int count = min(work.cols - own.col, kRun);
  const char* image = buffers.a + position.batch_offset(work.a);
  const char* filters = buffers.b + position.batch_offset(work.b) + own.col * work.b.col;

  Sum x_zero = 0, weight_zero[kRun] = {};
  if constexpr (kIsInteger<Sum>) {
    const Quantisation quant{buffers.quant, work.channels};
    const int first = position.inner * work.channels_per_batch + own.col;
    x_zero = quant.x_zero();
#pragma unroll
    for (int i = 0; i < kRun; ++i) weight_zero[i] = i < count ? quant.weight_zero(first + i) : 0;
  }

  Sum run[kRun] = {};
  // Padding is multiplied like any other 0, so that a non-finite weight shows. A transposed
  // convolution has none.
  const auto add = [&](bool inside, const char* pixel, const char* tap) {
#pragma unroll 2
    for (int k = 0; k < work.depth; ++k) {
      const Sum value = inside ? Sum(at<A>(pixel + k * work.a.col)) - x_zero : 0;
      Sum weights[kRun];
      read_run<B>(weights, tap + k * work.b.row[0], work.b, count);
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        run[i] = multiply_add(value, weights[i] - weight_zero[i], run[i]);
      }
    }
  };
  const bool transposed = window.transposed;
  for (int kz = 0; kz < window.kernel_frames; ++kz) {
    const int z = input_of(position.image, kz * window.dilation_z - window.front, window.stride_z,
                           transposed);
    const bool in_volume = within(z, window.frames);
    if (transposed && !in_volume) continue;
    for (int ky = 0; ky < window.kernel_height; ++ky) {
      const int y =
          input_of(position.y, ky * window.dilation_y - window.top, window.stride_y, transposed);
      const bool in_frame = in_volume && within(y, window.height);
      if (transposed && !in_frame) continue;
      for (int kx = 0; kx < window.kernel_width; ++kx) {
        const int x =
            input_of(position.x, kx * window.dilation_x - window.left, window.stride_x, transposed);
        const bool inside = in_frame && within(x, window.width);
        if (transposed && !inside) continue;
        add(inside, image + z * work.a.row[0] + y * work.a.row[1] + x * work.a.row[2],
            filters + kz * work.frame_bytes + ky * work.b.row[1] + kx * work.b.row[2]);
      }
    }
  }
  finish_run<T>(run, buffers, work, position, own.col);
}
