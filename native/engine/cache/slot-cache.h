#pragma once

#include <memory>
#include <set>
#include <vector>

#include "cache/arena-plan.h"
#include "cache/eviction-heap.h"
#include "cache/policy.h"

namespace titan {

/// Decides which expert is in which slot. It holds no weights, does no I/O and takes no locks.
///
/// An expert is *warm* once decoding has used it. One that only a prompt or a guess brought in is *cold*,
/// and cold experts are always evicted first. A *filler* was loaded only because its slot was free. It counts as the
/// least of the warm until its layer's next batch, so that a prompt does not evict it just before needing it.
class SlotCache {
 public:
  enum class State : uint8_t { Absent, Loading, Resident };
  /// What a load may evict, besides taking a free slot.
  enum class Evict { Nothing, Cold, Any };

  SlotCache(const LayerTable& table, const ArenaPlan& plan, std::unique_ptr<Policy> policy);
  SlotCache(const SlotCache&) = delete;

  State state(ExpertKey key) const { return entries_[key].state; }
  /// Whether decoding has used it since it was loaded.
  bool isWarm(ExpertKey key) const { return entries_[key].warm && !entries_[key].filler; }
  int poolOf(ExpertKey key) const { return entries_[key].pool; }
  /// Valid while the expert is loading, or resident and leased.
  int slotOf(ExpertKey key) const { return entries_[key].slot; }
  double priorityOf(ExpertKey key) const { return entries_[key].priority; }
  int slotCount(int pool) const { return int(pools_[pool].occupant.size()); }

  /// A leased expert is never evicted. The lease may begin before the load.
  void lease(ExpertKey key);
  void release(ExpertKey key);

  /// Records a use by decoding. The expert must be leased.
  void useWarm(ExpertKey key, double token);
  /// Records that `share` of a prompt's rows used a leased expert. It ranks cold experts and leaves warm ones alone.
  void useCold(ExpertKey key, double share);

  /// Records that a leased expert has been loaded as a filler.
  void useAsFiller(ExpertKey key);
  bool hasFillers() const { return fillers_ > 0; }
  /// Lets the fillers among these keys go cold.
  void passFillers(ExpertKey first, int count);

  /// Finds an absent expert a slot and marks it loading. Returns false if there is none to be had.
  bool beginLoad(ExpertKey key, Evict evict);
  /// A failed load gives its slot back.
  void endLoad(ExpertKey key, bool succeeded);

  /// Lets the next experts in line for eviction go cold, until `spare` slots of the pool are open to guesses.
  void keepSpare(int pool, int spare);

  /// Adds free slots, or removes those from `slots` on with their experts, none of which may be leased or loading.
  void resize(int pool, int slots);

  /// Resident experts, the most valuable first.
  std::vector<ExpertKey> hottest() const;
  /// Experts whose residency has changed since the last call.
  std::vector<ExpertKey> takeChanges();

  /// Of resident and loading experts.
  size_t usedBytes() const { return usedBytes_; }
  /// The most that they have ever taken.
  size_t peakBytes() const { return peakBytes_; }
  /// Counts the slots that are free, loading or resident, and throws if the tables disagree with each other.
  int auditSlots() const;

 private:
  struct Entry {
    int pool, home, slot = -1, leases = 0;
    double priority = 0;
    State state = State::Absent;
    bool warm = false, filler = false, changed = false;
  };
  struct Slots {
    size_t slotBytes;
    std::vector<ExpertKey> occupant;
    std::set<int> free;
    EvictionHeap cold, warm;
  };

  static bool isEvictable(const Entry& entry) { return entry.state == State::Resident && entry.leases == 0; }
  EvictionHeap& heapOf(const Entry& entry) { return entry.warm ? pools_[entry.pool].warm : pools_[entry.pool].cold; }
  int vacate(ExpertKey key);
  void noteChange(ExpertKey key);

  std::unique_ptr<Policy> policy_;
  std::vector<Entry> entries_;
  std::vector<EvictionHeap::Note> coldNotes_, warmNotes_;
  std::vector<Slots> pools_;
  std::vector<ExpertKey> changes_;
  int fillers_ = 0;
  size_t usedBytes_ = 0, peakBytes_ = 0;
};

}  // namespace titan
