#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "cache/arena.h"
#include "cache/schedule.h"
#include "disk/sources.h"

namespace titan {

/// The threads that do the reads of a schedule's load queue.
class Loader {
 public:
  Loader(const LayerTable& table, Schedule& schedule, const Arena& arena, const ExpertSource& source, int readers);
  ~Loader();

  /// Call it, with `mutex` held, after anything that may have queued a read.
  void wake();

  /// Guards the schedule, with its cache, queue and counters.
  std::mutex mutex;
  /// Signalled whenever a load ends.
  std::condition_variable landed;
  ReadCall readCall;

 private:
  void readLoop();

  const LayerTable& table_;
  const SlotCache& cache_;
  LoadQueue& queue_;
  const Arena& arena_;
  const ExpertSource& source_;
  bool stopping_ = false;
  std::condition_variable work_;
  std::vector<std::thread> threads_;
};

}  // namespace titan
