#include "experts/expert-node.h"

#include <algorithm>
#include <utility>

#include "base/clock.h"
#include "block/program.h"

namespace titan {
namespace {

constexpr int kMaxReaders = 64;
/// How often a wait for the disk looks whether its call was cancelled.
constexpr Milliseconds kCancelPoll{20};

std::vector<Layer> validated(std::vector<Layer> layers) {
  for (const Layer& layer : layers) validateLayer(layer);
  return layers;
}

}  // namespace

ExpertNode::ExpertNode(std::vector<Layer> layers, std::unique_ptr<ExpertSource> source, const CacheOptions& options,
                       ggml_backend_dev_t device, const CpuThreads& threads)
    : table_(validated(std::move(layers))),
      source_(std::move(source)),
      schedule_(table_, options, makePolicy(options.policy, table_.keyCount()),
                [&](const Layer& layer, int expert) {
                  return source_->has(layer.index, expert) ? source_->readCount(layer) : 0;
                }),
      kernel_(device, table_.layers(), threads, options.repack, options.servesAll),
      arena_(kernel_.device(), schedule_.plan(), options.repack && !schedule_.streams()),
      loader_(table_, schedule_, arena_, *source_, std::clamp(options.readers, 1, kMaxReaders)) {}

void ExpertNode::run(const Batch& batch, const Hints& hints, const std::atomic<bool>& cancelled) {
  std::unique_lock lock(loader_.mutex);
  schedule_.begin(batch.layer, batch.phase, batch.pairs, hints, nowMs());
  try {
    computeAsTheyLand(batch, cancelled, lock);
  } catch (...) {
    if (!lock) lock.lock();
    schedule_.end();
    throw;
  }
  schedule_.end();
}

void ExpertNode::computeAsTheyLand(const Batch& batch, const std::atomic<bool>& cancelled,
                                   std::unique_lock<std::mutex>& lock) {
  SlotCache& cache = schedule_.cache();
  while (true) {
    tasks_.clear();
    for (const Schedule::Need* need : schedule_.ready()) {
      tasks_.push_back({arena_.place(cache.poolOf(need->key), cache.slotOf(need->key)), need->pairs});
    }
    loader_.wake();
    if (schedule_.isDone()) return;
    if (cancelled) throw Error("cancelled", "interrupted");

    double startMs = nowMs();
    if (tasks_.empty()) {
      loader_.landed.wait_for(lock, kCancelPoll);
      schedule_.counters().stallMs += nowMs() - startMs;
      continue;
    }
    lock.unlock();
    kernel_.run(table_.at(batch.layer), batch, tasks_);
    lock.lock();
    schedule_.counters().computeMs += nowMs() - startMs;
    schedule_.computed();
  }
}

void ExpertNode::advance(double tokens) {
  std::lock_guard lock(loader_.mutex);
  schedule_.advance(tokens);
}

void ExpertNode::fill(const std::vector<uint32_t>& hotSet, bool topUp) {
  std::lock_guard lock(loader_.mutex);
  schedule_.fill(hotSet, topUp);
  loader_.wake();
}

std::vector<int> ExpertNode::dropBanks(size_t bytes, std::unique_lock<std::mutex>& lock) {
  schedule_.stopSpeculating(nowMs());
  loader_.wake();
  loader_.landed.wait(lock, [&] { return schedule_.loads().isIdle(); });
  kernel_.forgetBanks();
  const ArenaPlan& plan = schedule_.plan();
  std::vector<int> lost(plan.pools.size());
  for (size_t before = 0; before != plan.bytes();) {
    before = plan.bytes();
    for (int index = 0; index < int(plan.pools.size()) && plan.bytes() > bytes; index++) {
      int slots = arena_.dropBank(index);
      lost[index] += plan.pools[index].slots - slots;
      schedule_.resize(index, slots);
    }
  }
  return lost;
}

void ExpertNode::shrink(size_t bytes) {
  std::unique_lock lock(loader_.mutex);
  dropBanks(bytes, lock);
}

size_t ExpertNode::lentBytes() const {
  size_t bytes = 0;
  for (size_t pool = 0; pool < lentSlots_.size(); pool++) {
    bytes += lentSlots_[pool] * schedule_.plan().pools[pool].slotBytes;
  }
  return bytes;
}

void ExpertNode::borrow(size_t bytes) {
  std::unique_lock lock(loader_.mutex);
  if (bytes <= lentBytes()) return;
  const ArenaPlan& plan = schedule_.plan();
  if (lentSlots_.empty()) {
    lentSlots_.resize(plan.pools.size()), warmBeforeLoan_.clear();
    for (ExpertKey key : schedule_.cache().hottest()) {
      if (schedule_.cache().isWarm(key)) warmBeforeLoan_.push_back(table_.publicId(key));
    }
    for (ExpertKey key : schedule_.loads().unfilled()) warmBeforeLoan_.push_back(table_.publicId(key));
  }
  std::vector<int> lost = dropBanks(plan.bytes() - std::min(plan.bytes(), bytes - lentBytes()), lock);
  for (size_t pool = 0; pool < lost.size(); pool++) lentSlots_[pool] += lost[pool];
}

void ExpertNode::repay() {
  if (lentSlots_.empty()) return;
  std::lock_guard lock(loader_.mutex);
  try {
    for (int pool = 0; int lent : std::exchange(lentSlots_, {})) {
      const int& slots = schedule_.plan().pools[pool].slots;
      const int wanted = slots + lent;
      while (slots < wanted) schedule_.resize(pool, arena_.addBank(pool, wanted));
      pool++;
    }
  } catch (const Error&) {
    // Another program has taken the memory meanwhile, so the cache stays smaller.
  }
  schedule_.fill(warmBeforeLoan_);
  loader_.wake();
}

ExpertNode::Status ExpertNode::status() {
  std::lock_guard lock(loader_.mutex);
  const LoadQueue& loads = schedule_.loads();
  schedule_.counters().residentBytes = double(schedule_.cache().usedBytes());
  return {schedule_.counters(),          schedule_.plan().bytes() + lentBytes(),
          schedule_.cache().peakBytes(), schedule_.prefetchWidth(),
          schedule_.wantsHints(),        loads.isFilling() || !loads.isIdle(),
          !schedule_.streams()};
}

std::vector<uint32_t> ExpertNode::hotSet() {
  std::lock_guard lock(loader_.mutex);
  std::vector<uint32_t> ids;
  for (ExpertKey key : schedule_.cache().hottest()) ids.push_back(table_.publicId(key));
  return ids;
}

ExpertNode::Changes ExpertNode::takeChanges() {
  std::lock_guard lock(loader_.mutex);
  SlotCache& cache = schedule_.cache();
  Changes changes;
  for (ExpertKey key : cache.takeChanges()) {
    (cache.state(key) == SlotCache::State::Resident ? changes.loaded : changes.evicted).push_back(table_.publicId(key));
  }
  return changes;
}

std::vector<bool> ExpertNode::residency(int layer) {
  std::lock_guard lock(loader_.mutex);
  std::vector<bool> held(table_.at(layer).expertCount);
  ExpertKey first = table_.key(layer, 0);
  for (int expert = 0; expert < int(held.size()); expert++) {
    held[expert] = schedule_.cache().state(first + expert) != SlotCache::State::Absent;
  }
  return held;
}

bool ExpertNode::holdsAll(int layer, std::span<const Pair> pairs) {
  std::lock_guard lock(loader_.mutex);
  return std::ranges::all_of(pairs, [&](const Pair& pair) {
    return schedule_.cache().state(table_.key(layer, pair.expert)) == SlotCache::State::Resident;
  });
}

int ExpertNode::auditSlots() {
  std::lock_guard lock(loader_.mutex);
  return schedule_.cache().auditSlots();
}

}  // namespace titan
