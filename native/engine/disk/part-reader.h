#pragma once

#include <span>
#include <string>

#include "base/content-hash.h"
#include "cache/arena.h"
#include "disk/file.h"

namespace titan {

/// Moves the parts of an expert from a file into a slot. Each reading thread has its own.
class PartReader {
 public:
  struct Request {
    const File& file;
    size_t offset;
    /// Consecutive parts, which lie one after another in the file, each padded to a multiple of `padding`.
    int firstPart;
    std::span<const Part> parts;
    size_t padding;
    Arena::Place place;
    /// Names the expert in errors.
    int layer, expert;
    /// If given, it is fed the parts without their padding.
    ContentHash* hash = nullptr;
  };

  explicit PartReader(ReadCall& call) : call_(call) {}

  /// One `preadv` into the slot itself where memory and alignment allow it, else through a small buffer.
  void read(const Request& request);

 private:
  bool tryDirect(const Request& request);
  void readThroughBuffer(const Request& request);

  /// Untouched, and so free, until a read needs it. It is one huge page, into which Linux reads much faster.
  static constexpr size_t kBufferBytes = 2 << 20;
  ReadCall& call_;
  Pages buffer_{kBufferBytes};
};

}  // namespace titan
