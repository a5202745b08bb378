#include <fcntl.h>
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

}  // namespace titan
