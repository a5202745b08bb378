// What outlasts a batch in a Schedule: the share, the slots and the guesses.
#include "cache/schedule.h"

#include <algorithm>
#include <limits>

namespace titan {
namespace {

using State = SlotCache::State;

/// A wrong guess also takes memory bandwidth and a core for part of its time.
constexpr double kWastedReadCost = 0.2;

int mostExpertsUsed(const LayerTable& table) {
  int most = 1;
  for (const Layer& layer : table.layers()) most = std::max(most, layer.expertsUsed);
  return most;
}

std::vector<int> readCountsOf(const LayerTable& table, const Schedule::ReadCount& readCount) {
  std::vector<int> counts;
  for (const Layer& layer : table.layers()) {
    for (int expert = 0; expert < layer.expertCount; expert++) counts.push_back(readCount(layer, expert));
  }
  return counts;
}

}  // namespace

Schedule::Schedule(const LayerTable& table, const CacheOptions& options, std::unique_ptr<Policy> policy,
                   const ReadCount& readCount)
    : table_(table),
      plan_(planArena(table, options.budgetBytes, options.capacity, options.servesAll)),
      foresight_(policy->hasForesight()),
      cache_(table, plan_, std::move(policy)),
      readCounts_(readCountsOf(table, readCount)),
      loads_(cache_, counters_, readCounts_),
      width_(options.prefetchWidth, mostExpertsUsed(table)),
      streams_(!ownedExpertsFit()) {}

bool Schedule::ownedExpertsFit() const {
  std::vector<int> owned(plan_.pools.size());
  for (size_t i = 0; i < table_.layers().size(); i++) {
    int pool = plan_.poolOfLayer[i];
    if ((owned[pool] += int(table_.layers()[i].owned.size())) > plan_.pools[pool].slots) return false;
  }
  return true;
}

/// One of each layer, and then the next. If every layer has some in memory, it has work while the others are read.
std::vector<ExpertKey> Schedule::ownedInTurn() const {
  std::vector<ExpertKey> keys;
  for (size_t turn = 0, before = 1; before != keys.size(); turn++) {
    before = keys.size();
    for (const Layer& layer : table_.layers()) {
      if (turn < layer.owned.size()) keys.push_back(table_.key(layer.index, layer.owned[turn]));
    }
  }
  return keys;
}

void Schedule::fill(const std::vector<uint32_t>& hotSet, bool topUp) {
  std::vector<ExpertKey> keys;
  if (streams_) {
    for (uint32_t id : hotSet) {
      ExpertKey key = table_.keyOfPublicId(id);
      if (key >= 0 && std::ranges::count(table_.layerOf(key).owned, table_.expertOf(key))) keys.push_back(key);
    }
  } else {
    for (const Layer& layer : table_.layers()) {
      for (int expert : layer.owned) keys.push_back(table_.key(layer.index, expert));
    }
  }
  loads_.fill(keys, streams_ && topUp ? ownedInTurn() : std::vector<ExpertKey>());
}

void Schedule::stopSpeculating(double nowMs) {
  loads_.fill({});
  settleGuesses(std::numeric_limits<int>::max(), nowMs);
}

void Schedule::resize(int pool, int slots) {
  plan_.pools[pool].slots = slots;
  cache_.resize(pool, slots);
  streams_ = !ownedExpertsFit();
}

void Schedule::follow(const Hints& hints) {
  if (hints.experts.empty() || !wantsHints() || !table_.has(hints.layer)) return;
  // After this layer's own reads have their slots, or those would take the spare ones. How many experts go cold does
  // not depend on the guesses, so wrong ones cost no more than that many slots.
  int pool = cache_.poolOf(table_.key(hints.layer, 0));
  cache_.keepSpare(pool, std::min((width_.width() + 1) / 2, cache_.slotCount(pool) / 8));
  for (size_t rank = 0; rank < std::min(hints.experts.size(), size_t(width_.width())); rank++) {
    uint32_t expert = hints.experts[rank];
    if (expert >= uint32_t(table_.at(hints.layer).expertCount)) continue;
    ExpertKey key = table_.key(hints.layer, expert);
    if (readCounts_[key] == 0) continue;
    if (cache_.state(key) == State::Absent) {
      loads_.guess(key, hints.layer);
    } else {
      counters_.prefetchDuplicate++;
    }
  }
  lostMs_ += hints.costMs;
}

/// Judges the guesses for layers up to `lastLayer` now that the truth is known, and stops the reads of the wrong ones.
/// Returns how many were right.
double Schedule::settleGuesses(int lastLayer, double nowMs) {
  double used = 0;
  for (const LoadQueue::Guess& guess : loads_.takeGuesses(lastLayer)) {
    double readMs = (guess.landed ? guess.endMs : nowMs) - guess.startMs;
    if (cache_.state(guess.key) != State::Absent && std::ranges::count(needs_, guess.key, &Need::key)) {
      used++, counters_.prefetchLate += !guess.landed;
      savedMs_ += readMs;
    } else {
      counters_.prefetchWasted++;
      lostMs_ += kWastedReadCost * readMs + (guess.landed ? 0 : loads_.meanReadMs());
      loads_.abandon(guess.key);
    }
    cache_.release(guess.key);
  }
  counters_.prefetchUsed += used;
  return used;
}

}  // namespace titan
