#pragma once

#include <sys/uio.h>

#include <cstdint>
#include <mutex>
#include <random>

namespace titan {

/// How often reads should go wrong, for tests of everything above them.
struct ReadFaults {
  uint32_t seed = 0;
  double maxDelayMs = 0, shortShare = 0, failShare = 0;
  /// Refuse uncached reads, as some file systems do.
  bool refuseUncached = false;
};

/// `preadv`, with faults injected on request.
class ReadCall {
 public:
  void inject(const ReadFaults& faults);
  ssize_t operator()(int descriptor, bool uncached, const iovec* pieces, int count, off_t offset);

 private:
  std::mutex mutex_;
  ReadFaults faults_;
  std::mt19937 random_;
};

}  // namespace titan
