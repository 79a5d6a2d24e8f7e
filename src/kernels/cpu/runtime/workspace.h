// Workspace for one call.
#pragma once

#include "abi.h"

namespace heurcache {

// Uninitialised memory, aligned to 64 bytes. Each thread keeps its largest block, up to a bound, so
// a warm call neither allocates nor faults pages in. The calling thread takes one block for the
// whole call and gives each slot of the pool a part.
class Workspace {
 public:
  explicit Workspace(Index bytes);
  ~Workspace();
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;

  // False if the system had no memory.
  HC_INLINE explicit operator bool() const { return data_ != nullptr; }

  template <class T>
  HC_INLINE T* at(Index byte_offset = 0) const {
    return reinterpret_cast<T*>(data_ + byte_offset);
  }

 private:
  char* data_;
  Index capacity_;
};

// Lays out a workspace as parts that each start on a cache line. Sizes and offsets count Ts.
template <class T>
struct Arena {
  Index size = 0;

  // Returns the offset of a new part.
  HC_INLINE Index take(Index count) {
    constexpr Index kLine = 64 / sizeof(T);
    const Index offset = size;
    size += (count + kLine - 1) / kLine * kLine;
    return offset;
  }
};

// Memory aligned to 64 bytes, on huge pages if it is large; null on failure. Release it with free.
void* allocate_aligned(Index bytes);

}  // namespace heurcache
