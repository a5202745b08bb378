#pragma once

#include <sys/mman.h>

#include <cstddef>

#include "base/align.h"
#include "base/error.h"

namespace titan {

/// Zeroed, page-aligned memory that goes straight back to the system when it is freed.
class Pages {
 public:
  explicit Pages(size_t bytes) : bytes_(bytes) {
    data_ = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (data_ == MAP_FAILED) throw Error("resource_exhausted", "the system refused ", bytes, " bytes of memory");
#ifdef MADV_HUGEPAGE
    madvise(data_, bytes, MADV_HUGEPAGE);
#endif
  }
  ~Pages() { munmap(data_, bytes_); }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;

  std::byte* data() const { return static_cast<std::byte*>(data_); }
  size_t size() const { return bytes_; }

 private:
  void* data_;
  size_t bytes_;
};

/// Moves memory that is already filled onto huge pages, where Linux can (6.1 and later).
inline void gatherIntoHugePages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef __linux__
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, which older headers lack
  constexpr size_t kHugeBytes = 2 << 20;
  size_t start = alignUp(reinterpret_cast<size_t>(data), kHugeBytes), end = reinterpret_cast<size_t>(data) + bytes;
  if (end >= start + kHugeBytes)
    madvise(reinterpret_cast<void*>(start), (end - start) / kHugeBytes * kHugeBytes, kCollapse);
#endif
}

}  // namespace titan
