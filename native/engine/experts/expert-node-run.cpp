// The life of one batch in an ExpertNode: lease, read, compute, release.
#include <algorithm>
#include <numeric>
#include <utility>

#include "base/clock.h"
#include "experts/expert-node.h"

namespace titan {
namespace {

using State = SlotCache::State;

/// How often a wait for the disk looks whether its call was cancelled.
constexpr Milliseconds kCancelPoll{20};
/// A wrong guess also takes memory bandwidth and a core for part of its time.
constexpr double kWastedReadCost = 0.2;

/// How many slots a prompt may take from warm experts: enough to read one wave while another computes.
int prefillWindow(int slots) { return std::clamp(slots / 16, 2, 16); }

}  // namespace

void ExpertNode::run(const Batch& batch, const Hints& hints, const std::atomic<bool>& cancelled) {
  std::vector<Need> needs = groupByExpert(batch);
  std::unique_lock lock(loader_.mutex);
  admit(batch, needs);
  try {
    computeAsTheyLand(batch, needs, hints, cancelled, lock);
  } catch (...) {
    if (!lock) lock.lock();
    for (const Need& need : needs) {
      if (need.stage != Need::Stage::Done) cache_.release(need.key);
    }
    throw;
  }
  counters_.expertRows += double(batch.pairs.size());
  // Real uses, never guesses, decide which experts go cold to make room for the next guesses.
  if (batch.phase == Phase::Decode && wantsHints() && !needs.empty()) {
    int pool = cache_.poolOf(needs[0].key);
    cache_.keepSpare(pool, std::min((width_.width() + 1) / 2, cache_.slotCount(pool) / 8));
  }
}

std::vector<ExpertNode::Need> ExpertNode::groupByExpert(const Batch& batch) {
  pairOrder_.resize(batch.pairs.size());
  std::iota(pairOrder_.begin(), pairOrder_.end(), 0);
  auto expertOf = [&](int pair) { return batch.pairs[pair].expert; };
  std::ranges::stable_sort(pairOrder_, {}, expertOf);
  std::vector<Need> needs;
  for (auto first = pairOrder_.begin(); first != pairOrder_.end();) {
    uint32_t expert = expertOf(*first);
    auto last = std::find_if(first, pairOrder_.end(), [&](int pair) { return expertOf(pair) != expert; });
    needs.push_back({table_.key(batch.layer, expert), {first, last}});
    if (!source_->has(batch.layer, int(expert))) {
      throw Error("invalid_input", "expert ", expert, " of layer ", batch.layer, " is not in this node's share");
    }
    first = last;
  }
  return needs;
}

/// Leases everything that the batch needs, so that its experts are never each other's victims.
void ExpertNode::admit(const Batch& batch, std::vector<Need>& needs) {
  for (const Need& need : needs) cache_.lease(need.key);
  double usedBefore = counters_.prefetchUsed;
  settleGuesses(needs, batch.phase == Phase::Decode);
  double prefetched = counters_.prefetchUsed - usedBefore, absent = 0;
  for (const Need& need : needs) {
    absent += cache_.state(need.key) == State::Absent;
    if (batch.phase == Phase::Decode) {
      cache_.useWarm(need.key, tokenClock_);
    } else {
      cache_.useCold(need.key, double(need.pairs.size()) / double(batch.pairs.size()));
    }
  }
  counters_.misses += absent;
  counters_.prefetchHits += prefetched;
  counters_.residentHits += double(needs.size()) - absent - prefetched;
}

/// Judges the last guesses now that the truth is known, and stops the reads of the wrong ones.
void ExpertNode::settleGuesses(const std::vector<Need>& needs, bool record) {
  double now = nowMs(), savedMs = 0, lostMs = std::exchange(hintCostMs_, 0);
  for (const Loader::Guess& guess : loader_.takeGuesses()) {
    bool late = guess.endMs == 0;
    double readMs = (late ? now : guess.endMs) - guess.startMs;
    if (cache_.state(guess.key) != State::Absent && std::ranges::count(needs, guess.key, &Need::key)) {
      counters_.prefetchUsed++, counters_.prefetchLate += late;
      savedMs += readMs;
    } else {
      counters_.prefetchWasted++;
      lostMs += kWastedReadCost * readMs + (late ? loader_.meanReadMs() : 0);
      loader_.abandon(guess.key);
    }
    cache_.release(guess.key);
  }
  if (record && streams_) width_.record(savedMs, lostMs);
}

/// Starts every read that can have a slot, and returns whether all have started.
bool ExpertNode::issue(std::vector<Need>& needs, Phase phase) {
  int inFlight = 0;
  for (Need& need : needs) {
    if (need.stage == Need::Stage::Unissued && cache_.state(need.key) == State::Resident) need.stage = Need::Stage::Hit;
    inFlight += need.stage == Need::Stage::Issued;
  }
  bool all = true;
  for (Need& need : needs) {
    if (need.stage != Need::Stage::Unissued) continue;
    bool mayEvictWarm = phase == Phase::Decode || inFlight < prefillWindow(cache_.slotCount(cache_.poolOf(need.key)));
    if (loader_.demand(need.key, mayEvictWarm ? SlotCache::Evict::Any : SlotCache::Evict::Cold)) {
      need.stage = Need::Stage::Issued, inFlight++;
    } else {
      all = false;
    }
  }
  peakBytes_ = std::max(peakBytes_, cache_.usedBytes());
  return all;
}

void ExpertNode::follow(const Hints& hints) {
  if (hints.experts.empty() || !wantsHints() || !table_.has(hints.layer)) return;
  std::vector<ExpertKey> keys;
  for (size_t rank = 0; rank < std::min(hints.experts.size(), size_t(width_.width())); rank++) {
    uint32_t expert = hints.experts[rank];
    if (expert >= uint32_t(table_.at(hints.layer).expertCount) || !source_->has(hints.layer, int(expert))) continue;
    ExpertKey key = table_.key(hints.layer, expert);
    if (cache_.state(key) == State::Absent) {
      keys.push_back(key);
    } else {
      counters_.prefetchDuplicate++;
    }
  }
  hintCostMs_ = hints.costMs;
  loader_.guess(std::move(keys));
}

void ExpertNode::computeAsTheyLand(const Batch& batch, std::vector<Need>& needs, const Hints& hints,
                                   const std::atomic<bool>& cancelled, std::unique_lock<std::mutex>& lock) {
  std::vector<Need*> ready;
  std::vector<Task> tasks;
  bool allIssued = false;
  for (size_t done = 0;;) {
    if (!allIssued && (allIssued = issue(needs, batch.phase))) follow(hints);
    if (done == needs.size()) return;
    if (cancelled) throw Error("cancelled", "interrupted");

    ready.clear(), tasks.clear();
    for (Need& need : needs) {
      if (need.stage == Need::Stage::Unissued || need.stage == Need::Stage::Done) continue;
      if (std::exception_ptr failure =
              cache_.state(need.key) == State::Absent ? loader_.takeFailure(need.key) : nullptr) {
        std::rethrow_exception(failure);
      }
      if (cache_.state(need.key) != State::Resident) continue;
      ready.push_back(&need);
      tasks.push_back({arena_.place(cache_.poolOf(need.key), cache_.slotOf(need.key)), need.pairs});
    }

    double startMs = nowMs();
    if (ready.empty()) {
      loader_.landed.wait_for(lock, kCancelPoll);
      counters_.stallMs += nowMs() - startMs;
      continue;
    }
    lock.unlock();
    kernel_.run(table_.at(batch.layer), batch, tasks);
    lock.lock();
    counters_.computeMs += nowMs() - startMs;
    for (Need* need : ready) need->stage = Need::Stage::Done, cache_.release(need->key);
    done += ready.size();
  }
}

}  // namespace titan
