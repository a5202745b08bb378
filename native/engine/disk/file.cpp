#include "disk/file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "disk/uncached.h"

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

namespace titan {

File::File(std::string path, bool usePageCache) : path_(std::move(path)), usePageCache_(usePageCache) {
  cached_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC);
  if (cached_ < 0) throw Error("data_loss", "cannot open ", path_, ": ", strerror(errno));
  fstat(cached_, &opened_);
  uncached_ = usePageCache ? -1 : openUncached(path_.c_str());
}

File::~File() {
  close(cached_);
  if (uncached_ >= 0) close(uncached_);
}

size_t File::alignment() const { return uncached_ >= 0 && !uncachedRefused_ ? kUncachedAlignment : 1; }

File::Outcome File::read(ReadCall& call, size_t offset, std::span<iovec> pieces, size_t neededBytes) const {
  size_t done = 0;
  while (done < neededBytes) {
    bool uncached = alignment() > 1 && (offset + done) % kUncachedAlignment == 0;
    off_t at = off_t(offset + done);
    ssize_t bytes = call(uncached ? uncached_ : cached_, uncached, pieces.data(), int(pieces.size()), at);
    if (bytes < 0 && errno == EINTR) continue;
    if (bytes < 0 && errno == EINVAL && uncached) {
      uncachedRefused_ = true;
      continue;
    }
    if (bytes <= 0) return {done, bytes < 0 ? errno : 0};
    if (!uncached && !usePageCache_) dropFromPageCache(cached_, at, bytes);
    done += bytes;
    for (size_t left = bytes; left > 0;) {
      size_t step = std::min(left, pieces[0].iov_len);
      pieces[0] = {static_cast<char*>(pieces[0].iov_base) + step, pieces[0].iov_len - step};
      left -= step;
      if (pieces[0].iov_len == 0) pieces = pieces.subspan(1);
    }
  }
  return {done, 0};
}

void File::checkUnchanged() const {
  auto refuse = [&](auto... what) {
    throw Error("data_loss", path_, " was ", what..., " while in use; start again to load it anew");
  };
  struct stat now;
  if (stat(path_.c_str(), &now) != 0) refuse("moved or removed");
  if (now.st_ino != opened_.st_ino || now.st_dev != opened_.st_dev) refuse("replaced");
  if (now.st_size != opened_.st_size) refuse("changed from ", opened_.st_size, " to ", now.st_size, " bytes");
  if (now.st_mtim.tv_sec != opened_.st_mtim.tv_sec || now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec) {
    refuse("written to");
  }
}

}  // namespace titan
