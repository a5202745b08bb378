#include "experts/loader.h"

#include <algorithm>
#include <utility>

#include "base/clock.h"

namespace titan {
namespace {

/// Whatever is speculative when a demand arrives delays it, so little may be under way at once.
constexpr size_t kMaxSpeculativeLoads = 2;

}  // namespace

Loader::Loader(const LayerTable& table, SlotCache& cache, const Arena& arena, const ExpertSource& source,
               Counters& counters, int readers)
    : table_(table), cache_(cache), arena_(arena), source_(source), counters_(counters) {
  for (int i = 0; i < readers; i++) threads_.emplace_back([this] { readLoop(); });
}

Loader::~Loader() {
  {
    std::lock_guard lock(mutex);
    stopping_ = true;
  }
  work_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

bool Loader::demand(ExpertKey key, SlotCache::Evict evict) {
  auto found = loads_.find(key);
  Load* load = found == loads_.end() ? begin(key, evict) : &found->second;
  if (!load) return false;
  failures_.erase(key);
  if (load->demanded) return true;
  dequeue(load);
  load->demanded = true, load->abandoned = false, demandedLoads_++;
  if (load->started < load->readCount && !load->failure) demanded_.push_back(load);
  work_.notify_one();
  return true;
}

std::exception_ptr Loader::takeFailure(ExpertKey key) {
  auto failure = failures_.extract(key);
  return failure ? failure.mapped() : nullptr;
}

void Loader::guess(std::vector<ExpertKey> keys) {
  guesses_.assign(keys.begin(), keys.end());
  if (!guesses_.empty() && demandedLoads_ == 0) work_.notify_one();
}

std::vector<Loader::Guess> Loader::takeGuesses() {
  guesses_.clear();
  return std::exchange(startedGuesses_, {});
}

void Loader::abandon(ExpertKey key) {
  auto found = loads_.find(key);
  if (found == loads_.end() || found->second.demanded) return;
  found->second.abandoned = true;
  dequeue(&found->second);
  finishIfDone(&found->second);
}

void Loader::fill(std::vector<ExpertKey> keys) {
  background_.assign(keys.begin(), keys.end());
  work_.notify_one();
}

Loader::Load* Loader::begin(ExpertKey key, SlotCache::Evict evict) {
  if (cache_.state(key) != SlotCache::State::Absent || !cache_.beginLoad(key, evict)) return nullptr;
  Arena::Place place = arena_.place(cache_.poolOf(key), cache_.slotOf(key));
  return &loads_.emplace(key, Load{key, place, source_.readCount(table_.layerOf(key))}).first->second;
}

void Loader::beginSpeculative() {
  for (; speculative_.empty() && !guesses_.empty(); guesses_.pop_front()) {
    Load* load = begin(guesses_.front(), SlotCache::Evict::Cold);
    if (!load) continue;
    cache_.lease(load->key);
    startedGuesses_.push_back({load->key, nowMs(), 0});
    counters_.prefetchIssued++;
    speculative_.push_back(load);
  }
  if (!speculative_.empty() || background_.empty()) return;
  for (; speculative_.empty() && !background_.empty(); background_.pop_front()) {
    Load* load = begin(background_.front(), SlotCache::Evict::Nothing);
    if (load) load->filling = true, speculative_.push_back(load);
  }
  if (background_.empty()) landed.notify_all();
}

/// The load whose next read should start now, if any.
Loader::Load* Loader::next() {
  if (!demanded_.empty()) return demanded_.front();
  if (demandedLoads_ > 0) return nullptr;
  if (loads_.size() < kMaxSpeculativeLoads) beginSpeculative();
  return speculative_.empty() ? nullptr : speculative_.front();
}

void Loader::dequeue(Load* load) { std::erase(load->demanded ? demanded_ : speculative_, load); }

void Loader::finishIfDone(Load* load) {
  bool whole = load->started == load->readCount;
  if (load->running > 0 || !(whole || load->abandoned || load->failure)) return;
  ExpertKey key = load->key;
  bool succeeded = whole && !load->failure;
  cache_.endLoad(key, succeeded);
  if (succeeded && load->filling && !load->demanded) {
    // What was hot last time must outlast the first prompt.
    cache_.lease(key), cache_.useWarm(key, 0), cache_.release(key);
  }
  if (load->demanded && load->failure) failures_[key] = load->failure;
  for (Guess& guess : startedGuesses_) {
    if (guess.key == key && guess.endMs == 0) guess.endMs = nowMs();
  }
  demandedLoads_ -= load->demanded;
  loads_.erase(key);
  landed.notify_all();
}

void Loader::readLoop() {
  PartReader reader(readCall);
  std::unique_lock lock(mutex);
  while (true) {
    Load* load = nullptr;
    work_.wait(lock, [&] { return stopping_ || (load = next()); });
    if (!load) return;
    int read = load->started++;
    if (load->started == load->readCount) dequeue(load);
    load->running++;
    double startMs = nowMs();
    if (runningReads_++ == 0) busySinceMs_ = startMs;
    bool more = next();
    lock.unlock();
    if (more) work_.notify_one();

    size_t bytes = 0;
    std::exception_ptr failure;
    try {
      bytes = source_.read(table_.layerOf(load->key), table_.expertOf(load->key), read, load->place, reader);
    } catch (...) {
      failure = std::current_exception();
    }

    double endMs = nowMs();
    lock.lock();
    runningReads_--, load->running--;
    counters_.diskBytes += double(bytes);
    counters_.diskMs += std::max(0.0, endMs - busySinceMs_);
    busySinceMs_ = std::max(busySinceMs_, endMs);
    meanReadMs_ += (endMs - startMs - meanReadMs_) / 16;
    if (failure) load->failure = failure, dequeue(load);
    finishIfDone(load);
  }
}

}  // namespace titan
