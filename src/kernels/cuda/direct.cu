// The sum as it is defined, a thread for each run: any strides, types, groups and zero points, and
// no workspace. A and B are the factors' types, and T is the type that they promote to.
#include "epilogue.cuh"

template <class T, class A, class B>
__device__ __forceinline__ void direct(const Buffers& buffers, const Work& work) {
  using Sum = SumOf<T>;
  const OwnRun own(work);
  if (own.batch >= work.batches) return;
  const Position position(work, own.batch, own.row);
  const Window& window = work.window;
  const int count = min(work.cols - own.col, kRun);
  const char* image = buffers.a + position.batch_offset(work.a) + position.image * work.a.row[0];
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
  for (int ky = 0; ky < window.kernel_height; ++ky) {
    const int y = position.y * window.stride_y - window.top + ky * window.dilation_y;
    for (int kx = 0; kx < window.kernel_width; ++kx) {
      const int x = position.x * window.stride_x - window.left + kx * window.dilation_x;
      const bool inside = within(y, window.height) && within(x, window.width);
      const char* pixel = image + y * work.a.row[1] + x * work.a.row[2];
      const char* tap = filters + ky * work.b.row[1] + kx * work.b.row[2];
#pragma unroll 2
      for (int k = 0; k < work.depth; ++k) {
        // Padding is multiplied like any other 0, so that a non-finite weight shows.
        const Sum value = inside ? Sum(at<A>(pixel + k * work.a.col)) - x_zero : 0;
        Sum weights[kRun];
        read_run<B>(weights, tap + k * work.b.row[0], work.b, count);
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          run[i] = multiply_add(value, weights[i] - weight_zero[i], run[i]);
        }
      }
    }
  }
  finish_run<T>(run, buffers, work, position, own.col);
}
