#pragma once

#include <map>
#include <optional>
#include <vector>

#include "disk/sources.h"
#include "predict/predictor.h"

namespace titan {

struct StoredMatrix {
  Part shape;
  Extent extent;
};

struct StoredRouter {
  StoredMatrix weights;
  std::optional<StoredMatrix> bias, selectionBias;
};

/// Asks a later layer's router about the current layer's input, which the residual stream changes only a little.
class Lookahead : public Predictor {
 public:
  /// With `inverted` it guesses the least likely experts, to measure what a useless predictor costs.
  Lookahead(const ModelFiles& files, const std::map<int, StoredRouter>& routers, bool inverted);

  std::vector<uint32_t> guess(const Observation& seen, int layer, int count) override;

 private:
  /// Eight bits rank experts well enough, in a quarter of the memory and time.
  struct Router {
    size_t width;
    std::vector<int8_t> weights;
    std::vector<float> scales, bias, selectionBias;
  };

  std::map<int, Router> routers_;
  bool inverted_;
  std::vector<int16_t> row_;
};

}  // namespace titan
