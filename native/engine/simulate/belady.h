#pragma once

#include "cache/policy.h"
#include "simulate/trace.h"

namespace titan {

/// Knows, as a replay goes on, when each expert will next be used.
class Future {
 public:
  explicit Future(const Trace& trace);

  /// Call it for each token of a batch before the caches see that layer.
  void pass(size_t prompt, size_t token, size_t layer);
  /// Above zero, and higher for a sooner use.
  double urgency(size_t layer, size_t expert) const {
    return double(size_t{batches_ + 1 - next_[layer * trace_.experts + expert]} * trace_.layers - layer);
  }

 private:
  const Trace& trace_;
  uint32_t batches_ = 0;
  /// For each prompt, beside each of its ids: the next batch that uses the same expert, or `batches_`.
  std::vector<std::vector<uint32_t>> nextUses_;
  /// By layer and expert.
  std::vector<uint32_t> next_;
};

/// Evicts the expert whose next use is furthest away. Without prefetching, no policy misses less.
class Belady : public Policy {
 public:
  Belady(const Future& future, const LayerTable& table) : future_(future), table_(table) {}

  double use(ExpertKey key, double) override {
    // Every layer of a trace has as many experts as the first.
    int experts = table_.layers()[0].expertCount;
    return future_.urgency(table_.layers()[key / experts].index, key % experts);
  }
  bool hasForesight() const override { return true; }

 private:
  const Future& future_;
  const LayerTable& table_;
};

}  // namespace titan
