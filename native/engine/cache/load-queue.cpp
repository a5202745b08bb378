#include "cache/load-queue.h"

#include <algorithm>
#include <utility>

namespace titan {
namespace {

/// Whatever is speculative when a demand arrives delays it, so little may be under way at once.
constexpr int kMaxSpeculativeLoads = 2;

}  // namespace

LoadQueue::LoadQueue(SlotCache& cache, Counters& counters, const std::vector<int>& readCounts)
    : cache_(cache), counters_(counters) {
  loads_.reserve(readCounts.size());
  for (int readCount : readCounts) loads_.push_back({readCount});
}

bool LoadQueue::demand(ExpertKey key, SlotCache::Evict evict) {
  Load& load = loads_[key];
  if (load.active && load.demanded) return true;
  if (load.active) {
    dequeue(key);
  } else if (!begin(key, evict)) {
    return false;
  }
  load.demanded = true, load.abandoned = false, demandedLoads_++;
  if (load.started < load.readCount && !load.failure) demanded_.push_back(key);
  return true;
}

std::exception_ptr LoadQueue::takeFailure(ExpertKey key) {
  return loads_[key].active ? nullptr : std::exchange(loads_[key].failure, nullptr);
}

const std::vector<LoadQueue::Guess>& LoadQueue::takeGuesses(int lastLayer) {
  auto isDue = [&](const Guess& guess) { return guess.layer <= lastLayer; };
  if (!guesses_.empty()) std::erase_if(guesses_, isDue);
  takenGuesses_.clear();
  std::ranges::copy_if(startedGuesses_, std::back_inserter(takenGuesses_), isDue);
  std::erase_if(startedGuesses_, isDue);
  return takenGuesses_;
}

void LoadQueue::abandon(ExpertKey key) {
  Load& load = loads_[key];
  if (!load.active || load.demanded) return;
  load.abandoned = true;
  dequeue(key);
  finishIfDone(key);
}

void LoadQueue::fill(const std::vector<ExpertKey>& hot, const std::vector<ExpertKey>& fillers) {
  background_.assign(hot.begin(), hot.end()), fillers_.assign(fillers.begin(), fillers.end());
}

bool LoadQueue::begin(ExpertKey key, SlotCache::Evict evict) {
  if (cache_.state(key) != SlotCache::State::Absent || !cache_.beginLoad(key, evict)) return false;
  loads_[key] = {.readCount = loads_[key].readCount, .active = true};
  activeLoads_++;
  return true;
}

void LoadQueue::beginSpeculative(double nowMs) {
  for (; speculative_.empty() && !guesses_.empty(); guesses_.pop_front()) {
    const Guess& guess = guesses_.front();
    if (!begin(guess.key, SlotCache::Evict::Cold)) continue;
    cache_.lease(guess.key);
    startedGuesses_.push_back({guess.key, guess.layer, nowMs});
    counters_.prefetchIssued++;
    speculative_.push_back(guess.key);
  }
  for (; speculative_.empty() && !background_.empty(); background_.pop_front()) {
    ExpertKey key = background_.front();
    if (begin(key, SlotCache::Evict::Nothing)) loads_[key].hot = true, speculative_.push_back(key);
  }
  for (; speculative_.empty() && !fillers_.empty(); fillers_.pop_front()) {
    ExpertKey key = fillers_.front();
    if (begin(key, SlotCache::Evict::Nothing)) loads_[key].filler = true, speculative_.push_back(key);
  }
}

size_t LoadQueue::waiting() const {
  if (demandedLoads_ > 0) return demanded_.size();
  return !speculative_.empty() || !guesses_.empty() || isFilling();
}

bool LoadQueue::hasRead(double nowMs) {
  if (demandedLoads_ > 0) return !demanded_.empty();
  if (activeLoads_ < kMaxSpeculativeLoads) beginSpeculative(nowMs);
  return !speculative_.empty();
}

LoadQueue::Read LoadQueue::startRead(double nowMs) {
  std::deque<ExpertKey>& line = demanded_.empty() ? speculative_ : demanded_;
  ExpertKey key = line.front();
  Load& load = loads_[key];
  int index = load.started++;
  if (load.started == load.readCount) line.pop_front();
  load.running++;
  if (runningReads_++ == 0) busySinceMs_ = nowMs;
  return {key, index, nowMs};
}

bool LoadQueue::endRead(const Read& read, size_t bytes, std::exception_ptr failure, double nowMs) {
  Load& load = loads_[read.key];
  runningReads_--, load.running--;
  counters_.diskBytes += double(bytes);
  counters_.diskMs += std::max(0.0, nowMs - busySinceMs_);
  busySinceMs_ = std::max(busySinceMs_, nowMs);
  meanReadMs_ += (nowMs - read.startMs - meanReadMs_) / 16;
  if (failure) load.failure = failure, dequeue(read.key);
  if (!finishIfDone(read.key)) return false;
  for (Guess& guess : startedGuesses_) {
    if (guess.key == read.key && !guess.landed) guess.landed = true, guess.endMs = nowMs;
  }
  return true;
}

void LoadQueue::dequeue(ExpertKey key) { std::erase(loads_[key].demanded ? demanded_ : speculative_, key); }

bool LoadQueue::finishIfDone(ExpertKey key) {
  Load& load = loads_[key];
  bool whole = load.started == load.readCount;
  if (load.running > 0 || !(whole || load.abandoned || load.failure)) return false;
  bool succeeded = whole && !load.failure;
  cache_.endLoad(key, succeeded);
  if (succeeded && (load.hot || load.filler) && !load.demanded) {
    cache_.lease(key);
    // What was hot last time must outlast the first prompt.
    load.hot ? cache_.useWarm(key, 0) : cache_.useAsFiller(key);
    cache_.release(key);
  }
  load.active = false;
  activeLoads_--, demandedLoads_ -= load.demanded;
  return true;
}

}  // namespace titan
