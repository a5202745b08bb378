#pragma once

#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "block/layer.h"

namespace titan {

/// How many rows the router has sent to each expert of the sharded layers. Any thread may read it.
class UseCounts {
 public:
  /// By layer and then expert. A layer's list ends at the last expert that was used.
  using Table = std::map<int, std::vector<double>>;

  void add(int layer, std::span<const Pair> pairs) {
    std::lock_guard lock(mutex_);
    std::vector<double>& counts = table_[layer];
    for (const Pair& pair : pairs) {
      if (pair.expert >= counts.size()) counts.resize(pair.expert + 1);
      counts[pair.expert]++;
    }
  }

  Table read() const {
    std::lock_guard lock(mutex_);
    return table_;
  }

 private:
  mutable std::mutex mutex_;
  Table table_;
};

}  // namespace titan
