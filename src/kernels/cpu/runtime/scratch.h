// Workspace for one call.
#pragma once

#include "abi.h"

namespace heurcache {

// Uninitialised memory, aligned to 64 bytes. Each thread keeps its largest block, up to a bound, so
// a warm call neither allocates nor faults pages in. The calling thread takes one block for the
// whole call and gives each slot of the pool a part.
class Scratch {
 public:
  explicit Scratch(Index bytes);
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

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

// Memory aligned to 64 bytes, on huge pages if it is large; null on failure. Release it with free.
void* allocate_aligned(Index bytes);

}  // namespace heurcache
