#pragma once

#include <functional>
#include <span>
#include <vector>

#include "ggml.h"

namespace titan {

/// Stops llama.cpp's graph between a router's ranking and its choice. Each stop synchronises the device.
class RouterTap {
 public:
  struct Ranking {
    int layer;
    size_t experts;
    /// A row for each token: what the router ranks by, on the scale of logits. A masked expert has minus infinity.
    std::span<const float> logits;
    /// A row of experts for each token, the best first. The model takes the first k, with their own weights.
    std::span<int32_t> order;
  };

  /// The layers to stop at. With none set, there is no stop.
  std::function<bool(int layer)> wants;
  /// Returns whether it changed the order.
  std::function<bool(const Ranking&)> onRanking;

  /// ggml's `cb_eval`, with the tap as its data.
  static bool callback(ggml_tensor* node, bool asking, void* tap);

 private:
  void look(ggml_tensor* node, int layer);

  std::vector<float> logits_;
  std::vector<int32_t> order_;
};

}  // namespace titan
