#pragma once

#include <sys/stat.h>

#include <atomic>
#include <span>
#include <string>

#include "disk/read-call.h"

namespace titan {

/// An open file that many threads read at once, past the page cache where the file system allows it.
class File {
 public:
  struct Outcome {
    size_t bytes;
    /// An errno, or 0 if the read was complete or met the end of the file.
    int error;
  };

  File(std::string path, bool usePageCache);
  ~File();
  File(const File&) = delete;

  const std::string& path() const { return path_; }
  /// What offsets, lengths and memory must be multiples of, for a read to bypass the page cache.
  size_t alignment() const;

  /// Fills `pieces` until at least `neededBytes` are in, resuming short reads. It changes `pieces`.
  Outcome read(ReadCall& call, size_t offset, std::span<iovec> pieces, size_t neededBytes) const;

  /// Throws if the path now names another file, or this one has been written to since it was opened.
  void checkUnchanged() const;

 private:
  std::string path_;
  bool usePageCache_;
  int cached_, uncached_;
  mutable std::atomic<bool> uncachedRefused_ = false;
  struct stat opened_;
};

}  // namespace titan
