// Convolution with one filter for each channel. The columns are the channels. A block keeps the
// weights of a few runs in shared memory, whatever their layout.
#include "epilogue.cuh"

// A thread's place in its block. Making it loads the block's weights.
template <class Sum, class B>
struct DepthwiseThread {
  int runs, pixels, own_pixel, pixel_block, col;
  Vector<Sum, kRun>* weights;  // Each tap's are `runs` further on.

  __device__ __forceinline__ DepthwiseThread(const Buffers& buffers, const Work& work,
                                             const Quantisation& quant, int kernel_height,
                                             int kernel_width) {
    // Threads are (runs, pixels), or (pixels, runs) where rows are the fastest axis.
    runs = work.rows_fastest ? blockDim.y : blockDim.x;
    pixels = work.rows_fastest ? blockDim.x : blockDim.y;
    own_pixel = work.rows_fastest ? threadIdx.x : threadIdx.y;
    pixel_block = blockIdx.x;
    const int own_run = work.rows_fastest ? threadIdx.y : threadIdx.x;
    col = (work.fastest.take_remainder(pixel_block) * runs + own_run) * kRun;
    weights = reinterpret_cast<Vector<Sum, kRun>*>(dynamic_shared()) + own_run;
    for (int i = own_pixel; i < kernel_height * kernel_width * kRun; i += pixels) {
      const int tap = i / kRun, channel = col + i % kRun;
      const char* weight = buffers.b + channel * work.b.col + tap / kernel_width * work.b.row[1] +
                           tap % kernel_width * work.b.row[2];
      weights[tap * runs].item[i % kRun] =
          channel < work.cols ? Sum(at<B>(weight)) - quant.weight_zero(channel) : 0;
    }
    __syncthreads();
  }
};

// For 3x3 filters, wide operands and the common epilogue. A thread slides the window over kStrip
// neighbouring outputs of one line, so it loads and converts each input once for all of them.
template <class T, int kStride, int kStrip>
__device__ __forceinline__ void depthwise(const Buffers& buffers, const Work& work) {
  using Sum = SumOf<T>;
  constexpr int kSide = 3, kInputs = (kStrip - 1) * kStride + kSide;
  const Window& window = work.window;
  const DepthwiseThread<Sum, T> own(buffers, work, Quantisation{}, kSide, kSide);
  const int length = work.line_length.value, strips = (length + kStrip - 1) / kStrip;
  const int strip = own.pixel_block * own.pixels + own.own_pixel, line = strip / strips;
  if (own.col >= work.cols || line >= work.line_length.quotient(work.rows)) return;
  const int row = line * length + (strip - line * strips) * kStrip;
  const Position first(work, 0, row);
  const int top = first.y * window.stride_y - window.top, left = first.x * kStride - window.left;
  const char* corner =
      buffers.a + first.image * work.a.row[0] + left * work.a.row[2] + own.col * work.a.col;

  Sum sums[kStrip][kRun] = {};
#pragma unroll 1
  for (int ky = 0; ky < kSide; ++ky) {
    const int y = top + ky * window.dilation_y, width = within(y, window.height) ? window.width : 0;
    const char* pixel = corner + y * work.a.row[1];
    Vector<Sum, kRun> taps[kSide];
#pragma unroll
    for (int kx = 0; kx < kSide; ++kx) taps[kx] = own.weights[(ky * kSide + kx) * own.runs];
#pragma unroll
    for (int x = 0; x < kInputs; ++x, pixel += work.a.row[2]) {
      Vector<T, kRun> values = {};
      if (within(left + x, width)) values = at<Vector<T, kRun>>(pixel);
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        const Sum value = values.item[i];
#pragma unroll
        for (int output = 0; output < kStrip; ++output) {
          const int kx = x - output * kStride;
          if (within(kx, kSide)) sums[output][i] += value * taps[kx].item[i];
        }
      }
    }
  }
  const CommonFinisher<T> finisher(buffers, work, Position(work, 0, 0), own.col);
#pragma unroll
  for (int output = 0; output < kStrip; ++output) {
    if (first.x + output < length) finisher.finish(sums[output], work, row + output);
  }
}

// Each thread takes `splits` pixels. kSide is the side of a square kernel, which unrolls the loops,
// or 0 for any.
template <class T, class A, class B, int kSide>
__device__ __forceinline__ void depthwise(const Buffers& buffers, const Work& work) {
  using Sum = SumOf<T>;
  const Window& window = work.window;
  const int kernel_height = kSide ? kSide : window.kernel_height;
  const int kernel_width = kSide ? kSide : window.kernel_width;
  const Quantisation quant{kIsInteger<Sum> ? buffers.quant : nullptr, work.channels};
  const DepthwiseThread<Sum, B> own(buffers, work, quant, kernel_height, kernel_width);
  const int col = own.col, count = min(work.cols - col, kRun);
  if (count <= 0) return;

  const Sum x_zero = quant.x_zero();
#pragma unroll 1
  for (int step = 0; step < work.splits; ++step) {
    const int row = (own.pixel_block * work.splits + step) * own.pixels + own.own_pixel;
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
          const auto tap = own.weights[(ky * kernel_width + kx) * own.runs];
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
