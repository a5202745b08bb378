#include <fcntl.h>
#include <sys/mman.h>

#include "disk/page-cache.h"

namespace titan::disk {

void uncache(int fd) { fcntl(fd, F_NOCACHE, 1); }

int openPastCache(const std::string& path) {
  int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd >= 0) uncache(fd);
  return fd;
}

// F_NOCACHE adds no pages to the cache, but still reads those that are there.
void evict(int fd, uint64_t offset, size_t bytes) {
  void* mapped = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, fd, offset);
  if (mapped == MAP_FAILED) return;
  msync(mapped, bytes, MS_INVALIDATE);
  munmap(mapped, bytes);
}

}  // namespace titan::disk
