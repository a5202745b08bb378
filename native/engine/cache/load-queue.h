#pragma once

#include <deque>
#include <exception>
#include <vector>

#include "cache/slot-cache.h"
#include "experts/counters.h"

namespace titan {

/// Decides which read the disk does next. Demanded experts go first, then guesses, then the background fill:
/// the last two start only while no demanded read is under way, and take their slots only when they start.
/// It has no threads, locks or clock, so real readers and simulated ones drive it alike.
class LoadQueue {
 public:
  struct Guess {
    ExpertKey key;
    int layer;
    double startMs = 0, endMs = 0;
    bool landed = false;
  };
  /// One of the independent reads that make up an expert.
  struct Read {
    ExpertKey key;
    int index;
    double startMs;
  };

  /// `readCounts` has one for each key.
  LoadQueue(SlotCache& cache, Counters& counters, const std::vector<int>& readCounts);

  /// Starts or hurries the load of a leased expert that is not resident. Returns false if no slot can be had.
  bool demand(ExpertKey key, SlotCache::Evict evict);
  /// Why the demanded load of this expert failed, if it did.
  std::exception_ptr takeFailure(ExpertKey key);

  /// Queues an absent expert behind the earlier guesses.
  void guess(ExpertKey key, int layer) { guesses_.push_back({key, layer}); }
  /// Of the guesses for layers up to `lastLayer`, forgets those that have not started and returns those that have.
  /// The caller must release their leases. The result lasts until the next call.
  const std::vector<Guess>& takeGuesses(int lastLayer);
  /// Skips what is left of a load that nobody has demanded.
  void abandon(ExpertKey key);

  /// Loads these into free slots, in order, whenever the disk is idle.
  void fill(const std::vector<ExpertKey>& hot, const std::vector<ExpertKey>& fillers = {});
  /// The hot experts of the fill that have not started.
  std::vector<ExpertKey> unfilled() const { return {background_.begin(), background_.end()}; }
  bool isFilling() const { return !background_.empty() || !fillers_.empty(); }
  bool isIdle() const { return activeLoads_ == 0; }
  double meanReadMs() const { return meanReadMs_; }

  /// How many idle readers are worth waking.
  size_t waiting() const;
  /// Whether a read can start now. A guess may take its slot in this call.
  bool hasRead(double nowMs);
  /// Only after `hasRead` has said yes.
  Read startRead(double nowMs);
  /// Returns whether the read was the last of its load.
  bool endRead(const Read& read, size_t bytes, std::exception_ptr failure, double nowMs);

 private:
  struct Load {
    int readCount, started = 0, running = 0;
    bool active = false, demanded = false, abandoned = false, hot = false, filler = false;
    std::exception_ptr failure;
  };

  bool begin(ExpertKey key, SlotCache::Evict evict);
  void beginSpeculative(double nowMs);
  void dequeue(ExpertKey key);
  bool finishIfDone(ExpertKey key);

  SlotCache& cache_;
  Counters& counters_;
  /// By key.
  std::vector<Load> loads_;
  /// Loads with reads that have not started.
  std::deque<ExpertKey> demanded_, speculative_, background_, fillers_;
  std::deque<Guess> guesses_;
  std::vector<Guess> startedGuesses_, takenGuesses_;
  int activeLoads_ = 0, demandedLoads_ = 0, runningReads_ = 0;
  double busySinceMs_ = 0, meanReadMs_ = 0;
};

}  // namespace titan
