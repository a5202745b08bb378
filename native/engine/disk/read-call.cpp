#include "disk/read-call.h"

#include <cerrno>
#include <thread>

#include "base/clock.h"

namespace titan {

void ReadCall::inject(const ReadFaults& faults) {
  std::lock_guard lock(mutex_);
  faults_ = faults;
  random_.seed(faults.seed);
}

ssize_t ReadCall::operator()(int descriptor, bool uncached, const iovec* pieces, int count, off_t offset) {
  std::unique_lock lock(mutex_);
  auto draw = [&] { return std::uniform_real_distribution<>()(random_); };
  double delayMs = draw() * faults_.maxDelayMs;
  double kept = draw() < faults_.shortShare ? draw() : 1;
  int error = uncached && faults_.refuseUncached ? EINVAL : draw() < faults_.failShare ? EIO : 0;
  lock.unlock();

  if (delayMs > 0) std::this_thread::sleep_for(Milliseconds(delayMs));
  if (error) return errno = error, -1;
  ssize_t bytes = preadv(descriptor, pieces, count, offset);
  return bytes > 1 && kept < 1 ? 1 + ssize_t(kept * double(bytes - 1)) : bytes;
}

}  // namespace titan
