#pragma once

#include <span>
#include <vector>

#include "block/layer.h"

namespace titan {

/// What is known of one token when a layer's experts are about to run.
struct Observation {
  int layer;
  /// Tells apart the tokens of one batch of decoding.
  size_t sequence;
  /// Empty in a replay, and when no guess is wanted.
  std::span<const float> row;
  std::span<const Pair> chosen;
  /// The router's, for every expert. Empty unless the predictor's kind needs them.
  std::span<const float> probs;
};

class Predictor {
 public:
  virtual ~Predictor() = default;
  /// How many layers ahead it guesses.
  virtual int depth() const { return 1; }
  /// Sees every layer of every token, whether or not a guess is wanted.
  virtual void observe(const Observation&) {}
  /// Up to `count` experts that the token will probably use in a later `layer`, likeliest first.
  virtual std::vector<uint32_t> guess(const Observation& seen, int layer, int count) = 0;
};

}  // namespace titan
