// Convolution with one filter for each channel. The columns are the channels. A block keeps the
// weights of a few runs in shared memory, whatever their layout, and each of its threads takes
// `splits` pixels. kSide is the side of a square kernel, which unrolls the loops, or 0 for any.
#include "epilogue.cuh"

template <class T, class A, class B, int kSide>
__device__ __forceinline__ void depthwise(const Buffers& buffers, const Work& work) {
  using Sum = SumOf<T>;
  const Window& window = work.window;
  const int kernel_height = kSide ? kSide : window.kernel_height;
  const int kernel_width = kSide ? kSide : window.kernel_width;
  const Quantisation quant{kIsInteger<Sum> ? buffers.quant : nullptr, work.channels};

  // Threads are (runs, pixels), or (pixels, runs) where rows are the fastest axis.
  const int runs = work.rows_fastest ? blockDim.y : blockDim.x;
  const int pixels = work.rows_fastest ? blockDim.x : blockDim.y;
  const int own_run = work.rows_fastest ? threadIdx.y : threadIdx.x;
  const int own_pixel = work.rows_fastest ? threadIdx.x : threadIdx.y;
  int pixel_block = blockIdx.x;
  const int col = (work.fastest.take_remainder(pixel_block) * runs + own_run) * kRun;
  const int count = min(work.cols - col, kRun);

  auto* const weights = reinterpret_cast<Vector<Sum, kRun>*>(dynamic_shared()) + own_run;
  for (int i = own_pixel; i < kernel_height * kernel_width * kRun; i += pixels) {
    const int tap = i / kRun, channel = col + i % kRun;
    const char* weight = buffers.b + channel * work.b.col + tap / kernel_width * work.b.row[1] +
                         tap % kernel_width * work.b.row[2];
    weights[tap * runs].item[i % kRun] =
        channel < work.cols ? Sum(at<B>(weight)) - quant.weight_zero(channel) : 0;
  }
  __syncthreads();
  if (count <= 0) return;

  const Sum x_zero = quant.x_zero();
#pragma unroll 1
  for (int step = 0; step < work.splits; ++step) {
    const int row = (pixel_block * work.splits + step) * pixels + own_pixel;
    if (row >= work.rows) return;
    const Position position(work, 0, row);
    const char* image = buffers.a + position.image * work.a.row[0] + col * work.a.col;
    Sum run[kRun] = {};
    const auto sum_window = [&](auto read) {
#pragma unroll
      for (int ky = 0; ky < kernel_height; ++ky) {
        const int y = position.y * window.stride_y - window.top + ky * window.dilation_y;
#pragma unroll
        for (int kx = 0; kx < kernel_width; ++kx) {
          const int x = position.x * window.stride_x - window.left + kx * window.dilation_x;
          const bool inside = within(y, window.height) && within(x, window.width);
          // Padding is multiplied like any other 0, so that a non-finite weight shows.
          Vector<A, kRun> values = {};
          read(values, image + y * work.a.row[1] + x * work.a.row[2], inside);
          const Sum zero = inside ? x_zero : 0;
          const auto tap = weights[(ky * kernel_width + kx) * runs];
#pragma unroll
          for (int i = 0; i < kRun; ++i) {
            run[i] = multiply_add(Sum(values.item[i]) - zero, tap.item[i], run[i]);
          }
        }
      }
    };
    // Choosing outside the loops leaves them without branches, so all their loads start together.
    if (work.a.wide && count == kRun) {
      sum_window([](Vector<A, kRun>& values, const char* pixel, bool inside) {
        if (inside) values = at<Vector<A, kRun>>(pixel);
      });
    } else {
      sum_window([&](Vector<A, kRun>& values, const char* pixel, bool inside) {
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          if (inside && i < count) values.item[i] = at<A>(pixel + i * work.a.col);
        }
      });
    }
    finish_run<T>(run, buffers, work, position, col);
  }
}
