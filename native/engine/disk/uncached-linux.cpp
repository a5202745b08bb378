#include <fcntl.h>

#include "disk/uncached.h"

namespace titan {

const size_t kUncachedAlignment = 4096;

int openUncached(const char* path) { return open(path, O_RDONLY | O_CLOEXEC | O_DIRECT); }

void dropFromPageCache(int descriptor, off_t offset, size_t bytes) {
  posix_fadvise(descriptor, offset, off_t(bytes), POSIX_FADV_DONTNEED);
}

void uncache(int descriptor) { dropFromPageCache(descriptor, 0, 0); }

void evictFromPageCache(int descriptor, off_t offset, size_t bytes) { dropFromPageCache(descriptor, offset, bytes); }

}  // namespace titan
