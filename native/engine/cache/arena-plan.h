#pragma once

#include <vector>

#include "block/layer-table.h"

namespace titan {

/// Slots of one size, shared by the layers whose experts have the same parts.
struct Pool {
  std::vector<Part> parts;
  size_t slotBytes;
  int slots;
  /// The user set its size, so it is not meant to shrink.
  bool fixed = false;
};

struct ArenaPlan {
  std::vector<Pool> pools;
  /// For each layer of the table, in order.
  std::vector<int> poolOfLayer;

  size_t bytes() const;
};

/// Divides the budget among size classes in proportion to the experts owned. With `servesAll`, what is left over
/// becomes slots for the others, which failover brings here. A `capacity` gives each layer that many slots instead.
/// Throws, stating the minimum, if the budget is too small.
ArenaPlan planArena(const LayerTable& table, size_t budgetBytes, int capacity, bool servesAll);

}  // namespace titan
