#include "cache/slot-cache.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace titan {
namespace {

constexpr ExpertKey kNobody = -1;
/// Among cold experts an unused guess ranks 0 and a prompt's expert up to 1. One that was warm ranks above both.
constexpr double kOnceWarm = 2;
/// Below any priority that a policy gives.
constexpr double kFiller = -1e6;

}  // namespace

SlotCache::SlotCache(const LayerTable& table, const ArenaPlan& plan, std::unique_ptr<Policy> policy)
    : policy_(std::move(policy)), coldNotes_(table.keyCount()), warmNotes_(table.keyCount()) {
  for (const Pool& pool : plan.pools) {
    pools_.push_back({pool.slotBytes,
                      std::vector<ExpertKey>(pool.slots, kNobody),
                      {},
                      EvictionHeap(&coldNotes_),
                      EvictionHeap(&warmNotes_)});
    for (int slot = 0; slot < pool.slots; slot++) pools_.back().free.insert(pools_.back().free.end(), slot);
  }
  // Each layer prefers its own stretch of free slots, so that its experts tend to share a bank and one kernel call.
  std::vector<int> ownedSoFar(pools_.size());
  for (size_t ordinal = 0; ordinal < table.layers().size(); ordinal++) {
    const Layer& layer = table.layers()[ordinal];
    int pool = plan.poolOfLayer[ordinal];
    entries_.resize(entries_.size() + layer.expertCount, {pool, ownedSoFar[pool]});
    ownedSoFar[pool] += int(layer.owned.size());
  }
}

void SlotCache::lease(ExpertKey key) {
  Entry& entry = entries_[key];
  if (isEvictable(entry)) heapOf(entry).remove(key);
  entry.leases++;
}

void SlotCache::release(ExpertKey key) {
  Entry& entry = entries_[key];
  entry.leases--;
  if (isEvictable(entry)) heapOf(entry).push(key, entry.priority);
  if (entry.state == State::Absent) entry.warm = false, entry.priority = 0;
}

void SlotCache::useWarm(ExpertKey key, double token) {
  entries_[key].warm = true;
  fillers_ -= std::exchange(entries_[key].filler, false);
  entries_[key].priority = policy_->use(key, token);
}

void SlotCache::useCold(ExpertKey key, double share) {
  Entry& entry = entries_[key];
  if (!entry.warm) entry.priority = std::max(entry.priority, share);
}

void SlotCache::useAsFiller(ExpertKey key) {
  Entry& entry = entries_[key];
  entry.warm = entry.filler = true, entry.priority = kFiller;
  fillers_++;
}

void SlotCache::passFillers(ExpertKey first, int count) {
  for (ExpertKey key = first; key < first + count; key++) {
    Entry& entry = entries_[key];
    if (!entry.filler) continue;
    lease(key);
    entry.warm = entry.filler = false, entry.priority = 0;
    fillers_--;
    release(key);
  }
}

bool SlotCache::beginLoad(ExpertKey key, Evict evict) {
  Entry& entry = entries_[key];
  Slots& pool = pools_[entry.pool];
  if (!pool.free.empty()) {
    auto near = pool.free.lower_bound(entry.home);
    entry.slot = pool.free.extract(near == pool.free.end() ? pool.free.begin() : near).value();
  } else if (evict != Evict::Nothing && !pool.cold.empty()) {
    entry.slot = vacate(pool.cold.lowest());
  } else if (evict == Evict::Any && !pool.warm.empty()) {
    entry.slot = vacate(pool.warm.lowest());
  } else {
    return false;
  }
  entry.state = State::Loading;
  pool.occupant[entry.slot] = key;
  usedBytes_ += pool.slotBytes;
  peakBytes_ = std::max(peakBytes_, usedBytes_);
  return true;
}

void SlotCache::endLoad(ExpertKey key, bool succeeded) {
  Entry& entry = entries_[key];
  if (!succeeded) return void(pools_[entry.pool].free.insert(vacate(key)));
  entry.state = State::Resident;
  if (isEvictable(entry)) heapOf(entry).push(key, entry.priority);
  noteChange(key);
}

void SlotCache::keepSpare(int index, int spare) {
  Slots& pool = pools_[index];
  while (int(pool.free.size() + pool.cold.size()) < spare && !pool.warm.empty()) {
    ExpertKey key = pool.warm.lowest();
    Entry& entry = entries_[key];
    pool.warm.remove(key);
    entry.warm = false, entry.priority += kOnceWarm;
    pool.cold.push(key, entry.priority);
  }
}

void SlotCache::resize(int index, int slots) {
  Slots& pool = pools_[index];
  for (int slot = slotCount(index); slot < slots; slot++) pool.free.insert(slot);
  for (int slot = slots; slot < slotCount(index); slot++) {
    if (pool.occupant[slot] != kNobody) vacate(pool.occupant[slot]);
  }
  pool.free.erase(pool.free.lower_bound(slots), pool.free.end());
  pool.occupant.resize(slots, kNobody);
}

int SlotCache::vacate(ExpertKey key) {
  Entry& entry = entries_[key];
  if (isEvictable(entry)) heapOf(entry).remove(key);
  if (entry.state == State::Resident) noteChange(key);
  entry.state = State::Absent, entry.warm = false, entry.priority = 0;
  fillers_ -= std::exchange(entry.filler, false);
  pools_[entry.pool].occupant[entry.slot] = kNobody;
  usedBytes_ -= pools_[entry.pool].slotBytes;
  return std::exchange(entry.slot, -1);
}

void SlotCache::noteChange(ExpertKey key) {
  if (!std::exchange(entries_[key].changed, true)) changes_.push_back(key);
}

std::vector<ExpertKey> SlotCache::takeChanges() {
  for (ExpertKey key : changes_) entries_[key].changed = false;
  return std::exchange(changes_, {});
}

std::vector<ExpertKey> SlotCache::hottest() const {
  std::vector<ExpertKey> keys;
  for (ExpertKey key = 0; key < int(entries_.size()); key++) {
    if (state(key) == State::Resident) keys.push_back(key);
  }
  auto rank = [&](ExpertKey key) { return std::tie(entries_[key].warm, entries_[key].priority); };
  std::stable_sort(keys.begin(), keys.end(), [&](ExpertKey a, ExpertKey b) { return rank(a) > rank(b); });
  return keys;
}

int SlotCache::auditSlots() const {
  int usable = 0;
  size_t bytes = 0;
  for (const Slots& pool : pools_) {
    size_t evictable = 0;
    for (int slot = 0; slot < int(pool.occupant.size()); slot++) {
      ExpertKey key = pool.occupant[slot];
      bool taken = key != kNobody && entries_[key].slot == slot && state(key) != State::Absent;
      usable += taken != pool.free.contains(slot);
      if (taken) bytes += pool.slotBytes, evictable += isEvictable(entries_[key]);
    }
    if (evictable != pool.cold.size() + pool.warm.size()) throw Error("internal", "the eviction heaps are out of step");
  }
  if (bytes != usedBytes_) throw Error("internal", "the cache holds ", bytes, " bytes but counts ", usedBytes_);
  return usable;
}

}  // namespace titan
