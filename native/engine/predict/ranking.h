#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

namespace titan {

/// The places of the `count` highest scores, the highest first. Of equals, the earlier one wins.
inline std::vector<uint32_t> highest(std::span<const float> scores, size_t count) {
  std::vector<uint32_t> places(scores.size());
  std::iota(places.begin(), places.end(), 0);
  auto end = places.begin() + std::min(count, places.size());
  std::partial_sort(places.begin(), end, places.end(),
                    [&](uint32_t a, uint32_t b) { return scores[a] > scores[b] || (scores[a] == scores[b] && a < b); });
  places.erase(end, places.end());
  return places;
}

}  // namespace titan
