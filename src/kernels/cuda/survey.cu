// Summarises the words from `a` up to `b`. Each thread writes a hash of its share, and how many of
// those words lie between kLeast and kMost once they are masked.
#include "elements.cuh"

using u64 = unsigned long long;

template <class Word, u64 kMask, u64 kLeast, u64 kMost>
__device__ __forceinline__ void survey(const Buffers& buffers, const Work&) {
  constexpr int kWords = 16 / sizeof(Word);
  using Chunk = Vector<Word, kWords>;
  const i64 bytes = buffers.b - buffers.a, thread = blockIdx.x * blockDim.x + threadIdx.x;
  u64 hash = 0, found = 0;
  const auto take = [&](u64 word) {
    hash = (hash ^ hash >> 32 ^ word) * 0x9e3779b97f4a7c15ull + 1;
    found += (word & kMask) - kLeast <= kMost - kLeast;
  };
  i64 offset = thread * 16;
  for (; offset + 16 <= bytes; offset += gridDim.x * blockDim.x * 16) {
    const Chunk chunk = at<Chunk>(buffers.a + offset);
#pragma unroll
    for (int i = 0; i < kWords; ++i) take(chunk.item[i]);
  }
  for (; offset < bytes; offset += sizeof(Word)) take(at<Word>(buffers.a + offset));
  at<Vector<u64, 2>>(buffers.out + thread * 16) = {{hash, found}};
}
