#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "disk/uncached.h"

namespace titan {

// F_NOCACHE accepts any read, but passes an unaligned one through the cache.
const size_t kUncachedAlignment = 4096;

int openUncached(const char* path) {
  int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0 || fcntl(descriptor, F_NOCACHE, 1) != -1) return descriptor;
  close(descriptor);
  return -1;
}

void dropFromPageCache(int, off_t, size_t) {}  // macOS has no call for it

void uncache(int descriptor) { fcntl(descriptor, F_NOCACHE, 1); }

// F_NOCACHE adds no pages to the cache, but still reads those that are there.
void evictFromPageCache(int descriptor, off_t offset, size_t bytes) {
  void* mapped = mmap(nullptr, bytes, PROT_READ, MAP_SHARED, descriptor, offset);
  if (mapped == MAP_FAILED) return;
  msync(mapped, bytes, MS_INVALIDATE);
  munmap(mapped, bytes);
}

}  // namespace titan
