#include "runtime/workspace.h"

#include <sys/mman.h>

#include <cstdlib>
#include <utility>

namespace heurcache {
namespace {

constexpr Index kMaxRetained = Index{64} << 20;
constexpr Index kHugePage = Index{2} << 20;

struct Block {
  char* data = nullptr;
  Index capacity = 0;

  ~Block() { std::free(data); }
};

// Empty while a Workspace has the block, so a nested one allocates its own.
thread_local Block retained;

}  // namespace

void* allocate_aligned(Index bytes) {
  const bool huge = bytes >= kHugePage;
  void* data = nullptr;
  if (bytes < 0 || posix_memalign(&data, huge ? kHugePage : 64, bytes ? bytes : 1)) return nullptr;
#if defined(MADV_HUGEPAGE)
  if (huge) madvise(data, bytes, MADV_HUGEPAGE);
#endif
  return data;
}

Workspace::Workspace(Index bytes) {
  Block& block = retained;
  if (block.data && block.capacity >= bytes) {
    data_ = std::exchange(block.data, nullptr);
    capacity_ = std::exchange(block.capacity, 0);
  } else {
    data_ = static_cast<char*>(allocate_aligned(bytes));
    capacity_ = bytes;
  }
}

Workspace::~Workspace() {
  Block& block = retained;
  if (data_ && capacity_ <= kMaxRetained && capacity_ >= block.capacity) {
    std::swap(data_, block.data);
    block.capacity = capacity_;
  }
  std::free(data_);
}

}  // namespace heurcache
