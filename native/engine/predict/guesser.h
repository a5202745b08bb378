#pragma once

#include <memory>

#include "experts/expert-node.h"
#include "predict/predictor.h"

namespace titan {

/// Runs a predictor on each layer of decoding, for the next layer, and measures how often it is right.
class Guesser {
 public:
  /// Of the experts that guessed layers used, those that were among the first k guesses.
  struct Recall {
    double guessed, used;
  };

  /// `predictor` may be null. `fixedWidth` is the user's prefetch width, if any.
  Guesser(const LayerTable& table, std::unique_ptr<Predictor> predictor, int fixedWidth)
      : table_(table), predictor_(std::move(predictor)), fixedWidth_(fixedWidth) {}

  /// `pairs` has k for each token. Hints are made only if they are `wanted`.
  Hints observe(int layer, Phase phase, const float* rows, size_t width, std::span<const Pair> pairs, bool wanted);

  Recall recall() const { return recall_; }

 private:
  void score(int layer, std::span<const Pair> pairs);

  const LayerTable& table_;
  std::unique_ptr<Predictor> predictor_;
  int fixedWidth_;
  int guessedLayer_ = -1;
  /// For each token.
  std::vector<std::vector<uint32_t>> guesses_;
  Recall recall_{};
};

}  // namespace titan
