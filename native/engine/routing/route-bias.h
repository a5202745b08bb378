#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <vector>

#include "predict/ranking.h"

namespace titan {

/// Cache-aware routing, after arXiv 2412.00099: before the top k are taken, resident experts gain `strength` times
/// the layer's mean range of logits. The router's first `keep` choices always stay.
class RouteBias {
 public:
  RouteBias(float strength, size_t keep) : strength_(strength), keep_(keep) {}

  /// How many of k choices stay. By default, as the paper has it.
  size_t kept(size_t k) const { return std::min(k, keep_ > 0 ? keep_ : k < 4 ? 1 : 2); }

  /// Rewrites the first k of one token's `order`, and returns whether they changed.
  bool apply(int layer, std::span<const float> logits, std::span<int32_t> order, size_t k,
             const std::vector<bool>& resident) {
    float gain = strength_ * meanRange(layer, logits);
    scores_.resize(order.size());
    for (size_t rank = 0; rank < order.size(); rank++) {
      scores_[rank] = rank < kept(k) ? INFINITY : logits[order[rank]] + (resident[order[rank]] ? gain : 0);
    }
    std::vector<uint32_t> ranks = highest(scores_, k);
    std::ranges::sort(ranks);
    for (size_t at = 0; at < k; at++) order[at] = order[ranks[at]];
    return ranks.back() >= k;
  }

 private:
  struct Mean {
    double value = 0, count = 0;
  };

  float meanRange(int layer, std::span<const float> logits) {
    float low = INFINITY, high = -INFINITY;
    for (float logit : logits) {
      if (std::isfinite(logit)) low = std::min(low, logit), high = std::max(high, logit);
    }
    Mean& mean = ranges_[layer];
    if (high >= low) mean.value += (high - low - mean.value) / ++mean.count;
    return float(mean.value);
  }

  float strength_;
  size_t keep_;
  std::map<int, Mean> ranges_;
  std::vector<float> scores_;
};

}  // namespace titan
