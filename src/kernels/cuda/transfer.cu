// Passes a through the epilogue, a thread for each run. It thus packs operands into the layout that
// another kernel wants, adds up the parts of a split sum, and finishes a sub-operator's result.
// Columns from `depth` on are padding, and count as 0.
#include "epilogue.cuh"

template <class T>
__device__ __forceinline__ void transfer(const Buffers& buffers, const Work& work) {
  using Sum = SumOf<T>;
  const OwnRun own(work);
  if (own.batch >= work.batches) return;
  const Position position(work, own.batch, own.row);
  const char* source = buffers.a + position.offset(work.a, own.col);
  const int count = min(work.depth - own.col, kRun);
  Sum run[kRun];
  if (work.a.type == Element<Sum>::kType) {
    read_run<Sum>(run, source, work.a, count);
  } else {
    read_any_run<T>(run, source, work.a, count);
  }
  // A fixed order, unlike atomic additions, gives the same bits in every run.
  for (int split = 1; split < work.splits; ++split) {
    Sum part[kRun];
    read_run<Sum>(part, source + split * work.split_bytes, work.a, count);
#pragma unroll
    for (int i = 0; i < kRun; ++i) run[i] = add(run[i], part[i]);
  }
  finish_run<T>(run, buffers, work, position, own.col);
}
