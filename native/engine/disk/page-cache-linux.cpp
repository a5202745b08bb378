#include <fcntl.h>

#include "disk/page-cache.h"

namespace titan::disk {

void uncache(int fd) { evict(fd, 0, 0); }

int openPastCache(const std::string& path) {
  int fd = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT);
  return fd >= 0 ? fd : open(path.c_str(), O_RDONLY | O_CLOEXEC);
}

void evict(int fd, uint64_t offset, size_t bytes) { posix_fadvise(fd, offset, bytes, POSIX_FADV_DONTNEED); }

}  // namespace titan::disk
