// Copying tiles of a and b into shared memory, asynchronously and in chunks of 16 bytes. Whatever
// lies outside an operand arrives as zeros, so the arithmetic has no edge cases.
//
// A loader's `load` queues one of `parts` shares of a tile. With kInterior, the caller knows that
// the tile lies within the operand.
#pragma once

#include "elements.cuh"

constexpr int kChunkBytes = 16;
// A tile is this many chunks deep along the summed axis: one line of shared memory's banks.
constexpr int kTileChunks = 8;
constexpr int kTileBytes = kTileChunks * kChunkBytes;

// Where a chunk lies in a tile whose lines run along the summed axis. Permuting each line's chunks
// puts the same chunk of eight neighbouring lines in different banks.
__device__ __forceinline__ int deep_offset(int line, int chunk) {
  return line * kTileBytes + (chunk ^ (line & 7)) * kChunkBytes;
}

// The same for a tile of b whose lines run along its kWidth columns. A warp reads either one chunk
// from each of eight lines (16-bit types) or two from each of four.
template <class T, int kWidth>
__device__ __forceinline__ int wide_offset(int line, int chunk) {
  const int permutation = sizeof(T) == 2 ? line & 7 : (line & 3) * 2;
  return line * kWidth * static_cast<int>(sizeof(T)) + (chunk ^ permutation) * kChunkBytes;
}

template <class T>
__device__ __forceinline__ int chunk_bytes(int elements_left) {
  constexpr int kSize = sizeof(T);
  return max(0, min(elements_left, kChunkBytes / kSize)) * kSize;
}

// Loads kLines lines of a matrix that is contiguous along the summed axis.
template <class T, int kLines, int kThreads>
struct DeepLoader {
  static constexpr int kLinesAtOnce = kThreads / kTileChunks;
  const char* origin;
  i64 stride;
  int lines_left;

  __device__ __forceinline__ DeepLoader(const char* matrix, i64 line_stride, int first, int lines)
      : stride(line_stride) {
    const int line = first + threadIdx.x / kTileChunks;
    origin = matrix + line * stride;
    lines_left = lines - line;
  }

  template <bool kInterior>
  __device__ __forceinline__ void load(char* tile, const Work&, int k, int k_end, int part,
                                       int parts) const {
    const int line = threadIdx.x / kTileChunks, chunk = threadIdx.x % kTileChunks;
    k += chunk * static_cast<int>(kChunkBytes / sizeof(T));
    const int bytes = chunk_bytes<T>(k_end - k);
    const char* source = origin + k * static_cast<i64>(sizeof(T));
#pragma unroll
    for (int i = 0; i < kLines; i += kLinesAtOnce) {
      if (i / kLinesAtOnce % parts != part) continue;
      ptx::copy_async(tile + deep_offset(line, chunk) + i * kTileBytes, source + i * stride,
                      kInterior        ? kChunkBytes
                      : i < lines_left ? bytes
                                       : 0);
    }
  }
};

// Loads kWidth columns of a b that is contiguous along its columns.
template <class T, int kWidth, int kThreads>
struct WideLoader {
  static constexpr int kChunks = kWidth * sizeof(T) / kChunkBytes;
  static constexpr int kLinesAtOnce = kThreads / kChunks;
  static_assert(kChunks >= 8, "wide_offset permutes eight chunks");
  const char* origin;
  i64 stride;
  int bytes;

  __device__ __forceinline__ WideLoader(const char* matrix, i64 line_stride, int first, int cols)
      : stride(line_stride) {
    const int col = first + threadIdx.x % kChunks * (kChunkBytes / sizeof(T));
    origin = matrix + col * static_cast<i64>(sizeof(T));
    bytes = chunk_bytes<T>(cols - col);
  }

  template <bool kInterior>
  __device__ __forceinline__ void load(char* tile, const Work&, int k, int k_end, int part,
                                       int parts) const {
    const int line = threadIdx.x / kChunks, chunk = threadIdx.x % kChunks;
    const char* source = origin + (k + line) * stride;
#pragma unroll
    for (int i = 0; i < static_cast<int>(kTileBytes / sizeof(T)); i += kLinesAtOnce) {
      if (i / kLinesAtOnce % parts != part) continue;
      ptx::copy_async(tile + wide_offset<T, kWidth>(line + i, chunk), source + i * stride,
                      kInterior              ? kChunkBytes
                      : k + line + i < k_end ? bytes
                                             : 0);
    }
  }
};

// Loads kLines rows of the unfolded image without ever storing it. The summed axis runs over
// (kernel y, kernel x, channel), and the channels are contiguous and fill whole chunks.
template <class T, int kLines, int kThreads>
struct ImageLoader {
  static constexpr int kLinesAtOnce = kThreads / kTileChunks;
  static constexpr int kOwnLines = kLines / kLinesAtOnce;
  // The first pixel of each row's window, which may lie in the padding.
  const char* corner[kOwnLines];
  int top[kOwnLines], left[kOwnLines];

  __device__ __forceinline__ ImageLoader(const char* images, const Work& work, int first) {
#pragma unroll
    for (int i = 0; i < kOwnLines; ++i) {
      // Rows past the end repeat the last, and the epilogue drops them.
      const int row = first + threadIdx.x / kTileChunks + i * kLinesAtOnce;
      const Position position(work, 0, min(row, work.rows - 1));
      top[i] = position.y * work.window.stride_y - work.window.top;
      left[i] = position.x * work.window.stride_x - work.window.left;
      corner[i] = images + position.image * work.a.row[0] + top[i] * work.a.row[1] +
                  left[i] * work.a.row[2];
    }
  }

  template <bool kInterior>
  __device__ __forceinline__ void load(char* tile, const Work& work, int k, int k_end, int part,
                                       int parts) const {
    const int line = threadIdx.x / kTileChunks, chunk = threadIdx.x % kTileChunks;
    k += chunk * static_cast<int>(kChunkBytes / sizeof(T));
    const int bytes = kInterior || k < k_end ? kChunkBytes : 0;
    int tap = kInterior || k < k_end ? k : 0;
    const int channel = work.depth_divisor.take_remainder(tap);
    const int dx = work.kernel_width_divisor.take_remainder(tap) * work.window.dilation_x;
    const int dy = tap * work.window.dilation_y;
    const i64 offset = dy * work.a.row[1] + dx * work.a.row[2] + channel * i64{sizeof(T)};
#pragma unroll
    for (int i = 0; i < kOwnLines; ++i) {
      if (i % parts != part) continue;
      const bool inside =
          within(top[i] + dy, work.window.height) && within(left[i] + dx, work.window.width);
      ptx::copy_async(tile + deep_offset(line, chunk) + i * kLinesAtOnce * kTileBytes,
                      corner[i] + offset, inside ? bytes : 0);
    }
  }
};
