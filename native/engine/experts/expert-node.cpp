#include "experts/expert-node.h"

#include <algorithm>
#include <utility>

#include "block/program.h"

namespace titan {
namespace {

constexpr int kMaxReaders = 64;

std::vector<Layer> validated(std::vector<Layer> layers) {
  for (const Layer& layer : layers) validateLayer(layer);
  return layers;
}

int mostExpertsUsed(const LayerTable& table) {
  int most = 1;
  for (const Layer& layer : table.layers()) most = std::max(most, layer.expertsUsed);
  return most;
}

}  // namespace

ExpertNode::ExpertNode(std::vector<Layer> layers, std::unique_ptr<ExpertSource> source, const CacheOptions& options,
                       ggml_backend_dev_t device, const CpuThreads& threads)
    : table_(validated(std::move(layers))),
      source_(std::move(source)),
      plan_(planArena(table_, options.budgetBytes, options.capacity, options.servesAll)),
      kernel_(device, table_.layers(), threads),
      arena_(kernel_.device(), plan_),
      cache_(table_, plan_, makePolicy(options.policy, table_.keyCount())),
      width_(options.prefetchWidth, mostExpertsUsed(table_)),
      streams_(!ownedExpertsFit()),
      loader_(table_, cache_, arena_, *source_, counters_, std::clamp(options.readers, 1, kMaxReaders)) {}

bool ExpertNode::ownedExpertsFit() const {
  std::vector<int> owned(plan_.pools.size());
  for (size_t i = 0; i < table_.layers().size(); i++) {
    int pool = plan_.poolOfLayer[i];
    if ((owned[pool] += int(table_.layers()[i].owned.size())) > plan_.pools[pool].slots) return false;
  }
  return true;
}

void ExpertNode::advance(double tokens) {
  std::lock_guard lock(loader_.mutex);
  tokenClock_ += tokens;
}

void ExpertNode::fill(const std::vector<uint32_t>& hotSet) {
  std::lock_guard lock(loader_.mutex);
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
  loader_.fill(std::move(keys));
}

void ExpertNode::shrink(size_t bytes) {
  std::unique_lock lock(loader_.mutex);
  loader_.fill({});
  settleGuesses({}, false);
  loader_.landed.wait(lock, [&] { return loader_.isIdle(); });
  for (bool freed = true; freed;) {
    freed = false;
    for (int index = 0; index < int(plan_.pools.size()) && plan_.bytes() > bytes; index++) {
      int slots = arena_.dropBank(index);
      freed |= slots < std::exchange(plan_.pools[index].slots, slots);
      cache_.truncate(index, slots);
    }
  }
  streams_ = !ownedExpertsFit();
}

ExpertNode::Status ExpertNode::status() {
  std::lock_guard lock(loader_.mutex);
  counters_.residentBytes = double(cache_.usedBytes());
  peakBytes_ = std::max(peakBytes_, cache_.usedBytes());
  return {counters_, plan_.bytes(), peakBytes_, width_.width(), wantsHints(), loader_.isFilling() || !loader_.isIdle()};
}

std::vector<uint32_t> ExpertNode::hotSet() {
  std::lock_guard lock(loader_.mutex);
  std::vector<uint32_t> ids;
  for (ExpertKey key : cache_.hottest()) ids.push_back(table_.publicId(key));
  return ids;
}

ExpertNode::Changes ExpertNode::takeChanges() {
  std::lock_guard lock(loader_.mutex);
  Changes changes;
  for (ExpertKey key : cache_.takeChanges()) {
    (cache_.state(key) == SlotCache::State::Resident ? changes.loaded : changes.evicted)
        .push_back(table_.publicId(key));
  }
  return changes;
}

int ExpertNode::auditSlots() {
  std::lock_guard lock(loader_.mutex);
  return cache_.auditSlots();
}

}  // namespace titan
