#pragma once

#include <functional>
#include <span>
#include <string>

#include "cache/load-queue.h"
#include "predict/prefetch-width.h"

namespace titan {

struct CacheOptions {
  size_t budgetBytes;
  std::string policy;
  /// Slots for each layer, or 0 for one arena.
  int capacity;
  int prefetchWidth;
  int readers;
  /// The coordinator may be asked for any expert, a worker only for its own.
  bool servesAll;
  /// Lets a CPU rearrange resident experts and multiply rows in tiles, which is quicker and changes low bits.
  bool repack = false;
};

/// Experts that a later layer will probably want, likeliest first.
struct Hints {
  int layer = 0;
  std::vector<uint32_t> experts;
  /// What making the guesses cost.
  double costMs = 0;
};

/// Every decision of a node's cache in the life of a batch: lease, read, prefetch, release. It has no threads, locks,
/// weights or clock, so a live node and the simulator run the same code.
///
/// Experts are computed as they land but released in one fixed order. So, prefetching and filling apart, what the
/// cache holds never depends on the timing of reads.
class Schedule {
 public:
  /// One expert that the running batch needs, with the indexes of its pairs.
  struct Need {
    ExpertKey key;
    std::span<const int> pairs;
    bool computed = false;
  };
  /// How many independent reads make up an expert, or 0 if the node's disk lacks it.
  using ReadCount = std::function<int(const Layer& layer, int expert)>;

  Schedule(const LayerTable& table, const CacheOptions& options, std::unique_ptr<Policy> policy,
           const ReadCount& readCount);

  /// Leases the batch's experts and demands what it can. `hints` must outlive the batch.
  void begin(int layer, Phase phase, std::span<const Pair> pairs, const Hints& hints, double nowMs);
  /// The experts that can be computed now. Throws if a read has failed.
  const std::vector<Need*>& ready();
  /// Says that the last `ready` ones have been computed.
  void computed();
  bool isDone() const { return released_ == needs_.size(); }
  /// Ends the batch, done or not.
  void end();

  /// Ages the use counts.
  void advance(double tokens) { tokenClock_ += tokens; }
  /// Queues all owned experts if they fit, else those of the hot set. With `topUp`, fillers follow.
  void fill(const std::vector<uint32_t>& hotSet, bool topUp = false);
  /// Stops the fill and the guesses.
  void stopSpeculating(double nowMs);
  /// If a pool loses slots, nothing may be leased or loading.
  void resize(int pool, int slots);

  /// Whether the owned experts outnumber the slots.
  bool streams() const { return streams_; }
  bool wantsHints() const { return streams_ && width_.width() > 0; }
  int prefetchWidth() const { return width_.width(); }
  const ArenaPlan& plan() const { return plan_; }
  SlotCache& cache() { return cache_; }
  LoadQueue& loads() { return loads_; }
  Counters& counters() { return counters_; }

 private:
  void groupByExpert(int layer, std::span<const Pair> pairs);
  void admit(int layer, double nowMs);
  void orderNeeds();
  double settleGuesses(int lastLayer, double nowMs);
  SlotCache::Evict mayEvict() const;
  void issue();
  void follow(const Hints& hints);
  bool ownedExpertsFit() const;
  std::vector<ExpertKey> ownedInTurn() const;

  const LayerTable& table_;
  ArenaPlan plan_;
  bool foresight_;
  SlotCache cache_;
  Counters counters_{};
  /// By key.
  std::vector<int> readCounts_;
  LoadQueue loads_;
  PrefetchWidth width_;
  bool streams_;
  double tokenClock_ = 0, savedMs_ = 0, lostMs_ = 0;

  int layer_ = -1;
  Phase phase_ = Phase::Prefill;
  /// Null once they have been followed.
  const Hints* hints_ = nullptr;
  /// In the order of issue and release. The counts below are of its first so many.
  std::vector<Need> needs_;
  size_t hits_ = 0, issued_ = 0, released_ = 0;
  std::vector<Need*> ready_;
  std::vector<Need> spareNeeds_;
  std::vector<uint64_t> sortedPairs_;
  std::vector<int> pairOrder_;
};

}  // namespace titan
