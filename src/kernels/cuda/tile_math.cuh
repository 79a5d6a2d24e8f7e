// Two ways to multiply tiles that are in shared memory. Each takes a tile in kSteps steps: it reads
// a step's Fragments into registers, multiplies them into its sums, and at the end spills the sums
// as a row-major matrix. kWideB says that b's tile runs along its columns.
//
// With kHasGuards, multiplying without them is quicker, and gives either the same sums or some that
// are not finite.
#pragma once

#include "tile_loads.cuh"

// Fused multiply-adds, on 16x16 threads. A step is one chunk deep.
template <class Scalar, int kTileRows, int kTileCols, bool kIsWideB>
struct ScalarMath {
  using T = Scalar;
  static constexpr int kRows = kTileRows, kCols = kTileCols, kSide = 16, kThreads = kSide * kSide;
  static constexpr bool kWideB = kIsWideB, kHasGuards = false;
  static constexpr int kSteps = kTileChunks, kChunk = kChunkBytes / sizeof(T);
  static constexpr int kOwnRows = kRows / kSide, kOwnCols = kCols / kSide;
  using Chunk = Vector<T, kChunk>;

  struct Fragments {
    Chunk a[kOwnRows], b[kOwnCols];
  };

  T sums[kOwnRows][kOwnCols] = {};

  // A thread's rows and columns are interleaved with its neighbours', so reads avoid each other's
  // banks.
  static __device__ __forceinline__ int row(int i) { return threadIdx.x / kSide + i * kSide; }
  static __device__ __forceinline__ int col(int j) {
    const int own = threadIdx.x % kSide;
    return kWideB ? (own + j / kChunk * kSide) * kChunk + j % kChunk : own + j * kSide;
  }

  static __device__ __forceinline__ void read(Fragments& to, const char* a, const char* b,
                                              int step) {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) to.a[i] = at<Chunk>(a + deep_offset(row(i), step));
#pragma unroll
    for (int j = 0; j < kOwnCols; ++j) {
      const int offset = kWideB ? wide_offset<T, kCols>(step * kChunk + j % kChunk, col(j) / kChunk)
                                : deep_offset(col(j), step);
      to.b[j] = at<Chunk>(b + offset);
    }
  }

  template <bool kGuarded>
  __device__ __forceinline__ void multiply(const Fragments& from) {
#pragma unroll
    for (int k = 0; k < kChunk; ++k) {
#pragma unroll
      for (int j = 0; j < kOwnCols; ++j) {
        const T b = kWideB ? from.b[j - j % kChunk + k].item[j % kChunk] : from.b[j].item[k];
#pragma unroll
        for (int i = 0; i < kOwnRows; ++i) sums[i][j] += from.a[i].item[k] * b;
      }
    }
  }

  __device__ __forceinline__ void spill(T* matrix, int stride) const {
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
#pragma unroll
      for (int j = 0; j < kOwnCols; ++j) matrix[row(i) * stride + col(j)] = sums[i][j];
    }
  }
};

// The products that tensor cores offer. Each adds a 16x8 product, two chunks deep, to c.

struct HalfProduct {
  using T = Half;
  static __device__ __forceinline__ void add(float (&c)[4], const unsigned* a, const unsigned* b) {
    ptx::mma_f16(c, a, b);
  }
};

struct BFloatProduct {
  using T = BFloat;
  static __device__ __forceinline__ void add(float (&c)[4], const unsigned* a, const unsigned* b) {
    ptx::mma_bf16(c, a, b);
  }
};

struct Int8Product {
  using T = signed char;
  static __device__ __forceinline__ void add(int (&c)[4], const unsigned* a, const unsigned* b) {
    ptx::mma_s8(c, a, b);
  }
};

// The bits of a float that TF32 keeps.
constexpr unsigned kTf32Bits = 0xffffe000;

struct Tf32Product {
  using T = float;

  // To nearest, except where that would overflow.
  static __device__ __forceinline__ unsigned rounded(unsigned bits) {
    return (fabsf(__uint_as_float(bits)) < 0x1.ffcp127f ? bits + 0x1000 : bits) & kTf32Bits;
  }

  static __device__ __forceinline__ void add(float (&c)[4], const unsigned* a, const unsigned* b) {
    const unsigned left[] = {rounded(a[0]), rounded(a[1]), rounded(a[2]), rounded(a[3])};
    const unsigned right[] = {rounded(b[0]), rounded(b[1])};
    ptx::mma_tf32(c, left, right);
  }
};

// Splits each factor into two TF32 numbers and takes the three largest products, which recovers
// about 21 of float32's 24 bits.
struct SplitTf32Product {
  using T = float;

  // A non-finite factor stays out of the corrections, where it would turn an infinity into NaN.
  template <int kCount, bool kGuarded>
  struct Parts {
    unsigned high[kCount], finite_high[kCount], low[kCount];

    __device__ __forceinline__ explicit Parts(const unsigned* bits) {
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        high[i] = kGuarded ? Tf32Product::rounded(bits[i]) : (bits[i] + 0x1000) & kTf32Bits;
        const float rest = __uint_as_float(bits[i]) - __uint_as_float(high[i]);
        const bool finite = !kGuarded || rest == rest;
        finite_high[i] = finite ? high[i] : 0;
        low[i] = finite ? __float_as_uint(rest) & kTf32Bits : 0;
      }
    }
  };

  template <bool kGuarded>
  static __device__ __forceinline__ void add(float (&c)[4], const unsigned* a, const unsigned* b) {
    const Parts<4, kGuarded> left(a);
    const Parts<2, kGuarded> right(b);
    // Tensor cores truncate as they add, which would bias a long sum; ordinary additions round.
    float product[4] = {};
    ptx::mma_tf32(product, left.low, right.finite_high);
    ptx::mma_tf32(product, left.finite_high, right.low);
    ptx::mma_tf32(product, left.high, right.high);
#pragma unroll
    for (int i = 0; i < 4; ++i) c[i] += product[i];
  }
};

template <class Product>
constexpr bool kProductHasGuards = false;
template <>
constexpr bool kProductHasGuards<SplitTf32Product> = true;

// Tensor cores, on kWarpsDown x kWarpsAcross warps. A step is two chunks deep.
template <class Product, int kTileRows, int kTileCols, int kWarpsDown, int kWarpsAcross,
          bool kIsWideB>
struct TensorMath {
  using T = typename Product::T;
  static constexpr int kRows = kTileRows, kCols = kTileCols;
  static constexpr int kThreads = 32 * kWarpsDown * kWarpsAcross, kSteps = kTileChunks / 2;
  static constexpr bool kWideB = kIsWideB, kHasGuards = kProductHasGuards<Product>;
  // A warp's share, in squares of 16x16.
  static constexpr int kDown = kRows / kWarpsDown / 16, kAcross = kCols / kWarpsAcross / 16;
  static_assert(!kWideB || sizeof(T) > 1, "ldmatrix cannot transpose bytes");

  // Each of b holds two registers for its first eight columns, then two for the rest.
  struct Fragments {
    unsigned a[kDown][4], b[kAcross][4];
  };

  SumOf<T> sums[kDown][2 * kAcross][4] = {};

  static __device__ __forceinline__ int row(int i) {
    return (threadIdx.x / 32 / kWarpsAcross * kDown + i) * 16;
  }
  static __device__ __forceinline__ int col(int j) {
    return (threadIdx.x / 32 % kWarpsAcross * kAcross + j) * 16;
  }

  static __device__ __forceinline__ void read(Fragments& to, const char* a, const char* b,
                                              int step) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
      const int offset = deep_offset(lane % 16, 2 * step + lane / 16);
      ptx::load_matrices(to.a[i], a + row(i) * kTileBytes + offset);
    }
#pragma unroll
    for (int j = 0; j < kAcross; ++j) {
      if constexpr (!kWideB) {
        const int offset = deep_offset(lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2);
        ptx::load_matrices(to.b[j], b + col(j) * kTileBytes + offset);
      } else if constexpr (sizeof(T) == 2) {
        const int offset = wide_offset<T, kCols>(lane % 16, col(j) / 8 + lane / 16);
        ptx::load_matrices_transposed(to.b[j], b + step * 16 * kCols * sizeof(T) + offset);
      } else {
#pragma unroll
        for (int r = 0; r < 4; ++r) {
          const int n = col(j) + r / 2 * 8 + lane / 4;
          const int offset = wide_offset<T, kCols>(lane % 4, n / 4) + n % 4 * sizeof(T);
          to.b[j][r] = at<unsigned>(b + (step * 8 + r % 2 * 4) * kCols * sizeof(T) + offset);
        }
      }
    }
  }

  template <bool kGuarded>
  __device__ __forceinline__ void multiply(const Fragments& from) {
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
#pragma unroll
      for (int j = 0; j < 2 * kAcross; ++j) {
        const unsigned* b = from.b[j / 2] + j % 2 * 2;
        if constexpr (kHasGuards) {
          Product::template add<kGuarded>(sums[i][j], from.a[i], b);
        } else {
          Product::add(sums[i][j], from.a[i], b);
        }
      }
    }
  }

  __device__ __forceinline__ bool is_finite() const {
    SumOf<T> zero = 0;
#pragma unroll
    for (int i = 0; i < kDown * 2 * kAcross * 4; ++i) {
      zero += 0 * sums[i / 4 / (2 * kAcross)][i / 4 % (2 * kAcross)][i % 4];
    }
    return zero == 0;
  }

  __device__ __forceinline__ void spill(SumOf<T>* matrix, int stride) const {
    using Pair = Vector<SumOf<T>, 2>;
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < kDown; ++i) {
#pragma unroll
      for (int j = 0; j < 2 * kAcross; ++j) {
        auto* const upper = matrix + (row(i) + lane / 4) * stride + col(0) + j * 8 + lane % 4 * 2;
        *reinterpret_cast<Pair*>(upper) = {{sums[i][j][0], sums[i][j][1]}};
        *reinterpret_cast<Pair*>(upper + 8 * stride) = {{sums[i][j][2], sums[i][j][3]}};
      }
    }
  }
};
