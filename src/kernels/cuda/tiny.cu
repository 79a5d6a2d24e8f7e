// Many products of tiny matrices that lie one after another. Memory is the limit, so a block moves
// kCount whole matrices at a time in 16-byte accesses, whatever their size, and each thread
// computes one column from shared memory. The sizes are constants, so every loop unrolls.
#include "elements.cuh"

// How one operand lies: the strides within a matrix, in elements, and whether one matrix serves the
// whole batch.
template <int kRowStride, int kColStride, bool kIsShared>
struct TinyLayout {
  static constexpr int kRow = kRowStride, kCol = kColStride;
  static constexpr bool kShared = kIsShared;
};

// Both ends are aligned to 16 bytes.
template <class T>
__device__ __forceinline__ void copy_elements(T* __restrict__ target, const T* __restrict__ source,
                                              int count) {
  constexpr int kChunk = 16 / sizeof(T);
  using Chunk = Vector<T, kChunk>;
  const int chunks = count / kChunk;
#pragma unroll 4
  for (int i = threadIdx.x; i < chunks; i += blockDim.x) {
    reinterpret_cast<Chunk*>(target)[i] = reinterpret_cast<const Chunk*>(source)[i];
  }
  const int last = chunks * kChunk + threadIdx.x;
  if (last < count) target[last] = source[last];
}

template <class T, int kM, int kK, int kN, class A, class B, int kCount>
__device__ __forceinline__ void tiny(const Buffers& buffers, const Work& work) {
  using Sum = SumOf<T>;
  constexpr int kStepA = A::kShared ? 0 : kM * kK, kStepB = B::kShared ? 0 : kK * kN;
  __shared__ __align__(16) T a[(kCount - 1) * kStepA + kM * kK];
  __shared__ __align__(16) T b[(kCount - 1) * kStepB + kK * kN];
  __shared__ __align__(16) T out[kCount * kM * kN];

  const i64 first = static_cast<i64>(blockIdx.x) * kCount;
  const int count = min(static_cast<int>(work.batches - first), kCount);
  copy_elements(a, &at<T>(buffers.a) + first * kStepA, (count - 1) * kStepA + kM * kK);
  copy_elements(b, &at<T>(buffers.b) + first * kStepB, (count - 1) * kStepB + kK * kN);
  __syncthreads();

  for (int column = threadIdx.x; column < count * kN; column += blockDim.x) {
    const int matrix = column / kN, n = column % kN;
    Sum factors[kK];
#pragma unroll
    for (int k = 0; k < kK; ++k) factors[k] = b[matrix * kStepB + k * B::kRow + n * B::kCol];
#pragma unroll
    for (int m = 0; m < kM; ++m) {
      Sum sum = 0;
#pragma unroll
      for (int k = 0; k < kK; ++k) {
        sum = multiply_add<Sum>(a[matrix * kStepA + m * A::kRow + k * A::kCol], factors[k], sum);
      }
      out[(matrix * kM + m) * kN + n] = T(sum);
    }
  }
  __syncthreads();
  copy_elements(&at<T>(buffers.out) + first * (kM * kN), out, count * kM * kN);
}
