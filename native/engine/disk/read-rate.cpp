#include "disk/read-rate.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/pages.h"
#include "disk/uncached.h"

namespace titan::disk {
namespace {

constexpr size_t kBlockBytes = 2 << 20;
constexpr size_t kMaxBlocks = 128;
constexpr size_t kReaders = 4;

std::vector<uint64_t> scatteredOffsets(uint64_t fileBytes) {
  std::vector<uint64_t> offsets((fileBytes + kBlockBytes - 1) / kBlockBytes);
  std::iota(offsets.begin(), offsets.end(), 0);
  std::shuffle(offsets.begin(), offsets.end(), std::mt19937(std::random_device()()));
  offsets.resize(std::min(offsets.size(), kMaxBlocks));
  for (auto& offset : offsets) offset *= kBlockBytes;
  return offsets;
}

}  // namespace

double measureReadRate(const std::string& path, double maxMs) {
  // The same kind of memory as slots, since the size of its pages changes the rate.
  Pages buffers(kReaders * kBlockBytes);
  std::memset(buffers.data(), 1, buffers.size());
  int fd = openUncached(path.c_str());
  if (fd < 0) fd = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (fd < 0) throw Error("not_found", "cannot open ", path, ": ", std::strerror(errno));
  auto offsets = scatteredOffsets(std::max<off_t>(0, lseek(fd, 0, SEEK_END)));
  for (auto offset : offsets) evictFromPageCache(fd, off_t(offset), kBlockBytes);

  using Clock = std::chrono::steady_clock;
  auto start = Clock::now();
  auto elapsedMs = [&] { return std::chrono::duration<double, std::milli>(Clock::now() - start).count(); };
  std::atomic<size_t> next = 0;
  std::atomic<uint64_t> readBytes = 0;
  std::vector<std::thread> readers;
  for (size_t reader = 0; reader < kReaders; reader++) {
    readers.emplace_back([&, buffer = buffers.data() + reader * kBlockBytes] {
      for (size_t block; (block = next++) < offsets.size();) {
        readBytes += std::max<ssize_t>(0, pread(fd, buffer, kBlockBytes, offsets[block]));
        if (elapsedMs() > maxMs) break;
      }
    });
  }
  for (auto& reader : readers) reader.join();
  double seconds = elapsedMs() / 1000;
  close(fd);
  if (readBytes == 0) throw Error("unavailable", "could not read ", path, " to measure its disk");
  return readBytes / seconds;
}

}  // namespace titan::disk
