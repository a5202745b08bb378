#pragma once

#include <span>
#include <vector>

#include "block/layer.h"

namespace titan {

/// What is known of one token when a layer's experts are about to run.
struct Observation {
  int layer;
  std::span<const float> row;
  std::span<const Pair> chosen;
};

class Predictor {
 public:
  virtual ~Predictor() = default;
  /// Up to `count` experts that the token will probably use in a later `layer`, likeliest first.
  virtual std::vector<uint32_t> guess(const Observation& seen, int layer, int count) = 0;
};

}  // namespace titan
