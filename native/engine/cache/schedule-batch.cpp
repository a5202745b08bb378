// The life of one batch in a Schedule: lease, issue, release.
#include <algorithm>
#include <limits>
#include <numeric>
#include <utility>

#include "cache/schedule.h"

namespace titan {
namespace {

using State = SlotCache::State;
using Evict = SlotCache::Evict;

constexpr int kAllLayers = std::numeric_limits<int>::max();

/// How many slots a prompt may take from warm experts: enough to read one wave while another computes.
size_t prefillWindow(int slots) { return std::clamp(slots / 16, 2, 16); }

/// Each pair as its expert and its index. A prompt's many pairs are counted into place, since a GPU waits meanwhile.
void sortByExpert(std::span<const Pair> pairs, std::span<uint64_t> sorted) {
  constexpr size_t kManyPairs = 256;
  auto entry = [&](size_t p) { return uint64_t(pairs[p].expert) << 32 | p; };
  size_t highest = pairs.size() < kManyPairs ? pairs.size() : std::ranges::max(pairs, {}, &Pair::expert).expert;
  if (highest >= pairs.size()) {
    for (size_t p = 0; p < pairs.size(); p++) sorted[p] = entry(p);
    return void(std::ranges::sort(sorted));
  }
  std::vector<int> next(highest + 1);
  for (const Pair& pair : pairs) next[pair.expert]++;
  std::exclusive_scan(next.begin(), next.end(), next.begin(), 0);
  for (size_t p = 0; p < pairs.size(); p++) sorted[next[pairs[p].expert]++] = entry(p);
}

}  // namespace

void Schedule::begin(int layer, Phase phase, std::span<const Pair> pairs, const Hints& hints, double nowMs) {
  groupByExpert(layer, pairs);
  phase_ = phase, hints_ = &hints;
  admit(layer, nowMs);
  orderNeeds();
  issue();
  if (issued_ == needs_.size()) return;
  // Guesses for later layers must not hold the slots that this one needs.
  settleGuesses(kAllLayers, nowMs);
  issue();
}

void Schedule::groupByExpert(int layer, std::span<const Pair> pairs) {
  sortedPairs_.resize(pairs.size()), pairOrder_.resize(pairs.size());
  sortByExpert(pairs, sortedPairs_);
  spareNeeds_.clear();
  auto expertAt = [&](size_t at) { return uint32_t(sortedPairs_[at] >> 32); };
  // The highest id is the one that may be out of range.
  uint32_t highest = pairs.empty() ? 0 : expertAt(pairs.size() - 1);
  ExpertKey firstKey = pairs.empty() ? 0 : table_.key(layer, highest) - int(highest);
  for (size_t first = 0, last = 0; first < pairs.size(); first = last) {
    uint32_t expert = expertAt(first);
    for (; last < pairs.size() && expertAt(last) == expert; last++) pairOrder_[last] = int(sortedPairs_[last]);
    if (readCounts_[firstKey + expert] == 0) {
      throw Error("invalid_input", "expert ", expert, " of layer ", layer, " is not in this node's share");
    }
    spareNeeds_.push_back({firstKey + int(expert), {&pairOrder_[first], last - first}});
  }
  needs_.swap(spareNeeds_);
}

/// Leases everything that the batch needs, so that its experts are never each other's victims.
void Schedule::admit(int layer, double nowMs) {
  if (cache_.hasFillers() && !needs_.empty()) cache_.passFillers(table_.key(layer, 0), table_.at(layer).expertCount);
  for (const Need& need : needs_) cache_.lease(need.key);
  bool sameToken = std::exchange(layer_, layer) < layer && phase_ == Phase::Decode;
  double prefetched = settleGuesses(sameToken ? layer : kAllLayers, nowMs), absent = 0;
  if (phase_ == Phase::Decode && streams_) width_.record(savedMs_, lostMs_);
  savedMs_ = lostMs_ = 0;
  for (const Need& need : needs_) {
    absent += cache_.state(need.key) == State::Absent;
    if (phase_ == Phase::Decode || foresight_) {
      cache_.useWarm(need.key, tokenClock_);
    } else {
      cache_.useCold(need.key, double(need.pairs.size()) / double(pairOrder_.size()));
    }
  }
  counters_.misses += absent;
  counters_.prefetchHits += prefetched;
  counters_.residentHits += double(needs_.size()) - absent - prefetched;
}

/// Resident experts first, then those on their way. The last to be read are the surest to stay.
void Schedule::orderNeeds() {
  spareNeeds_.clear();
  for (State state : {State::Resident, State::Loading, State::Absent}) {
    size_t first = spareNeeds_.size();
    for (const Need& need : needs_) {
      if (cache_.state(need.key) == state) spareNeeds_.push_back(need);
    }
    if (state == State::Resident) hits_ = issued_ = spareNeeds_.size();
    if (state == State::Absent && foresight_) {
      std::ranges::sort(std::span(spareNeeds_).subspan(first), {},
                        [&](const Need& need) { return std::pair(cache_.priorityOf(need.key), need.key); });
    }
  }
  needs_.swap(spareNeeds_);
}

/// What the next read may evict.
Evict Schedule::mayEvict() const {
  int slots = cache_.slotCount(cache_.poolOf(needs_[issued_].key));
  // Where a batch's own experts can be victims, the best choice is known only once the earlier ones are released.
  if (foresight_ && (phase_ == Phase::Prefill || int(needs_.size()) > slots)) {
    return issued_ == released_ ? Evict::Any : Evict::Nothing;
  }
  if (phase_ == Phase::Decode) return Evict::Any;
  return issued_ - std::max(hits_, released_) < prefillWindow(slots) ? Evict::Any : Evict::Cold;
}

/// Starts every read that can have a slot, and then the hints.
void Schedule::issue() {
  for (; issued_ < needs_.size(); issued_++) {
    ExpertKey key = needs_[issued_].key;
    if (cache_.state(key) != State::Resident && !loads_.demand(key, mayEvict())) return;
  }
  if (hints_) follow(*std::exchange(hints_, nullptr));
}

const std::vector<Schedule::Need*>& Schedule::ready() {
  issue();  // an abandoned guess may have given its slot back
  ready_.clear();
  for (Need& need : std::span(needs_).subspan(released_, issued_ - released_)) {
    if (need.computed) continue;
    State state = cache_.state(need.key);
    if (state == State::Resident) ready_.push_back(&need);
    if (std::exception_ptr failure = state == State::Absent ? loads_.takeFailure(need.key) : nullptr) {
      std::rethrow_exception(failure);
    }
  }
  return ready_;
}

void Schedule::computed() {
  for (Need* need : ready_) need->computed = true;
  while (released_ < issued_ && needs_[released_].computed) {
    cache_.release(needs_[released_++].key);
    if (issued_ < needs_.size() && released_ >= hits_) issue();
  }
}

void Schedule::end() {
  if (isDone()) counters_.expertRows += double(pairOrder_.size());
  for (; released_ < needs_.size(); released_++) cache_.release(needs_[released_].key);
  needs_.clear();
  hits_ = issued_ = released_ = 0, hints_ = nullptr;
}

}  // namespace titan
