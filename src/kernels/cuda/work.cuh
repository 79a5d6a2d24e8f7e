// The two parameters of every kernel. opkit/cuda/work.py mirrors them.
//
// Each kernel computes out[batch, row, col] from a and b. A batch index splits into two coordinates
// and a row into three, so one description serves both operators:
//
//                 batch          row                          col
//   matmul        (outer, inner) (-, -, m)                    n
//   convolution   (-, group)     (image, output y, output x)  filter within the group
//   in 3-D        (image, group) (output z, y, x)             the same
//
// No file here includes a toolkit header: that keeps compiling quick, and NVRTC needs no others.
#pragma once

using i64 = long long;

// What changes from call to call. An absent operand is null.
struct Buffers {
  const char* a;
  const char* b;
  char* out;
  const char* bias;
  const char* z;
  // x_zero, z_zero, out_zero, 0, then rows of one value for each channel; see core/quantised.pxi.
  const int* quant;
};

// Divides numbers below 2^31 with one multiplication.
struct Divisor {
  unsigned value, multiplier, shift;

  __device__ __forceinline__ int quotient(int n) const {
    return (__umulhi(n, multiplier) + n) >> shift;
  }
  // Leaves the quotient in `n`.
  __device__ __forceinline__ int take_remainder(int& n) const {
    const int whole = n;
    n = quotient(whole);
    return whole - n * static_cast<int>(value);
  }
};

enum Type : int { kBool, kI8, kU8, kI16, kU16, kI32, kU32, kI64, kU64, kF16, kBF16, kF32, kF64 };

// An operand's strides, in bytes. In a, the rows are (image, y, x) and the columns are what is
// summed over. In b, the rows are (channel, kernel y, kernel x).
struct View {
  i64 batch[2], row[3], col;
  Type type;
  // Whether columns are adjacent and every run of eight is aligned for vector access.
  int wide;
};

// A matrix product has a 1x1 window on an image of one line.
struct Window {
  int height, width, kernel_height, kernel_width;
  int stride_y, stride_x, dilation_y, dilation_x, top, left;
  // Only `direct` reads the rest. A third axis of the window runs along the first of the rows.
  int frames, kernel_frames, stride_z, dilation_z, front;
  int transposed;
};

// In the order of ../cpu/activations.def.
enum Activation : int {
  kIdentity,
  kRelu,
  kSigmoid,
  kHswish,
  kRelu6,
  kSilu,
  kGelu,
  kGeluTanh,
  kHsigmoid,
  kTanh,
  kLeakyRelu
};

// What becomes of an integer sum.
enum Rescaling : int { kKeep, kRequantise, kDequantise };

// The common epilogue takes whole runs of the factors' own floating-point type, on evenly spaced
// rows, with at most a ReLU. These are the strides of the rows; a bias has that or a column's.
struct CommonEpilogue {
  i64 out_row, bias_row, z_row;
  int applies;
};

// What is fixed when a plan is made.
struct Work {
  View a, b, out, bias, z;
  // Bytes between the partial results of a sum that is split.
  i64 split_bytes;
  i64 frame_bytes;  // The stride of b along the window's third axis.
  double slope;     // Of a leaky ReLU.
  CommonEpilogue common;
  Window window;
  int batches, rows, cols;
  // The columns of a, and how many parts their sum is split into.
  int depth, splits;
  Divisor inner_batches, lines, line_length, depth_divisor, kernel_width_divisor;

  // Whether neighbouring threads take neighbouring rows, rather than neighbouring runs of columns.
  int rows_fastest;
  // For kernels with a thread for each run: the lengths of the fastest axis and of the next.
  Divisor fastest, second;

  Activation activation;
  Rescaling rescaling;
  int lowest, highest;
  // The length of a row of `quant`, and how far each batch moves along it.
  int channels, channels_per_batch;
};

// A row of the result.
struct Position {
  int outer, inner, image, y, x;

  __device__ __forceinline__ Position(const Work& work, int batch, int row) {
    inner = work.inner_batches.take_remainder(batch);
    outer = batch;
    x = work.line_length.take_remainder(row);
    y = work.lines.take_remainder(row);
    image = row;
  }
  __device__ __forceinline__ i64 batch_offset(const View& view) const {
    return outer * view.batch[0] + inner * view.batch[1];
  }
  __device__ __forceinline__ i64 offset(const View& view, int col) const {
    return batch_offset(view) + image * view.row[0] + y * view.row[1] + x * view.row[2] +
           col * view.col;
  }
};

// Threads read and write results in runs of this many columns: 16 bytes of a 16-bit type.
constexpr int kRun = 8;

// The run of a thread, in a kernel that has one thread for each. Spare threads get a batch that is
// out of range.
struct OwnRun {
  int batch, row, col;

  __device__ __forceinline__ explicit OwnRun(const Work& work) {
    batch = blockIdx.x * blockDim.x + threadIdx.x;
    const int fastest = work.fastest.take_remainder(batch);
    const int second = work.second.take_remainder(batch);
    row = work.rows_fastest ? fastest : second;
    col = (work.rows_fastest ? second : fastest) * kRun;
  }
};

// Whether 0 <= index < length.
__device__ __forceinline__ bool within(int index, int length) {
  return static_cast<unsigned>(index) < static_cast<unsigned>(length);
}

__device__ __forceinline__ char* dynamic_shared() {
  extern __shared__ __align__(128) char memory[];
  return memory;
}
