#include "cache/arena-plan.h"

#include <algorithm>

namespace titan {
namespace {

/// Gives one slot at a time to the pool that is furthest from its target, while any still fits.
void grow(ArenaPlan& plan, const std::vector<int>& targets, size_t budgetBytes) {
  for (size_t used = plan.bytes();;) {
    Pool* neediest = nullptr;
    double lowestShare = 1;
    for (size_t p = 0; p < plan.pools.size(); p++) {
      Pool& pool = plan.pools[p];
      double share = double(pool.slots) / std::max(1, targets[p]);
      if (share < lowestShare && used + pool.slotBytes <= budgetBytes) neediest = &pool, lowestShare = share;
    }
    if (!neediest) return;
    neediest->slots++;
    used += neediest->slotBytes;
  }
}

}  // namespace

size_t ArenaPlan::bytes() const {
  size_t total = 0;
  for (const Pool& pool : pools) total += pool.slotBytes * pool.slots;
  return total;
}

ArenaPlan planArena(const LayerTable& table, size_t budgetBytes, int capacity, bool servesAll) {
  ArenaPlan plan;
  std::vector<int> owned, servable;
  for (const Layer& layer : table.layers()) {
    size_t pool = std::ranges::find(plan.pools, layer.parts, &Pool::parts) - plan.pools.begin();
    if (capacity > 0) pool = plan.pools.size();
    if (pool == plan.pools.size()) {
      plan.pools.push_back({layer.parts, layer.expertBytes(), 1, capacity > 0});
      owned.push_back(0), servable.push_back(0);
    }
    plan.poolOfLayer.push_back(int(pool));
    owned[pool] += int(layer.owned.size());
    servable[pool] += servesAll ? layer.expertCount : int(layer.owned.size());
    if (capacity > 0) plan.pools[pool].slots = std::clamp(servable[pool], 1, capacity);
  }
  if (plan.bytes() > budgetBytes) {
    throw Error("over_budget", "a budget of ", budgetBytes, " bytes is too small: these experts need at least ",
                plan.bytes());
  }
  if (capacity <= 0) grow(plan, owned, budgetBytes), grow(plan, servable, budgetBytes);
  return plan;
}

}  // namespace titan
