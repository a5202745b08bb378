#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "cache/arena.h"
#include "cache/slot-cache.h"
#include "disk/sources.h"
#include "experts/counters.h"

namespace titan {

/// Reads experts into slots on its own threads. Demanded experts go first, then guesses, then the background fill:
/// the last two start only while no demanded read is under way, and take their slots only when they start.
///
/// `mutex` guards the loader, the cache and the counters. Every method needs it held.
class Loader {
 public:
  /// A guess whose read has started. `endMs` is 0 until it has landed.
  struct Guess {
    ExpertKey key;
    double startMs, endMs;
  };

  Loader(const LayerTable& table, SlotCache& cache, const Arena& arena, const ExpertSource& source, Counters& counters,
         int readers);
  ~Loader();

  /// Starts or hurries the load of a leased expert that is not resident. Returns false if no slot can be had.
  bool demand(ExpertKey key, SlotCache::Evict evict);
  /// Why the demanded load of this expert failed, if it did.
  std::exception_ptr takeFailure(ExpertKey key);

  /// Queues absent experts, likeliest first.
  void guess(std::vector<ExpertKey> keys);
  /// Forgets the guesses that have not started, and returns those that have. The caller must release their leases.
  std::vector<Guess> takeGuesses();
  /// Skips what is left of a load that nobody has demanded.
  void abandon(ExpertKey key);

  /// Loads these into free slots, in order, whenever the disk is idle.
  void fill(std::vector<ExpertKey> keys);
  bool isFilling() const { return !background_.empty(); }
  bool isIdle() const { return loads_.empty(); }
  double meanReadMs() const { return meanReadMs_; }

  std::mutex mutex;
  /// Signalled whenever a load ends.
  std::condition_variable landed;
  ReadCall readCall;

 private:
  struct Load {
    ExpertKey key;
    Arena::Place place;
    int readCount, started = 0, running = 0;
    bool demanded = false, abandoned = false, filling = false;
    std::exception_ptr failure;
  };

  Load* begin(ExpertKey key, SlotCache::Evict evict);
  void beginSpeculative();
  Load* next();
  void dequeue(Load* load);
  void finishIfDone(Load* load);
  void readLoop();

  const LayerTable& table_;
  SlotCache& cache_;
  const Arena& arena_;
  const ExpertSource& source_;
  Counters& counters_;

  std::unordered_map<ExpertKey, Load> loads_;
  std::unordered_map<ExpertKey, std::exception_ptr> failures_;
  /// Loads with reads that have not started.
  std::deque<Load*> demanded_, speculative_;
  std::deque<ExpertKey> guesses_, background_;
  std::vector<Guess> startedGuesses_;
  int demandedLoads_ = 0, runningReads_ = 0;
  double busySinceMs_ = 0, meanReadMs_ = 0;
  bool stopping_ = false;
  std::condition_variable work_;
  std::vector<std::thread> threads_;
};

}  // namespace titan
