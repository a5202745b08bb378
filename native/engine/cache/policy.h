#pragma once

#include <memory>
#include <string>

#include "block/layer-table.h"

namespace titan {

/// Ranks experts for eviction, lowest priority first. A priority changes only when its expert is used,
/// so the cache can keep experts in a heap.
class Policy {
 public:
  virtual ~Policy() = default;
  /// Records a use at `token`, a clock that never goes back, and returns the expert's new priority.
  virtual double use(ExpertKey key, double token) = 0;
  /// True only in simulation, for a policy that knows the future. It then ranks a prompt's experts too.
  virtual bool hasForesight() const { return false; }
};

/// `name` is decay, lru or lfu.
std::unique_ptr<Policy> makePolicy(const std::string& name, int keyCount);

}  // namespace titan
