#pragma once

#include <memory>

#include "cache/schedule.h"
#include "predict/predictor.h"

namespace titan {

/// Runs a predictor on each layer of decoding, for a later layer, and measures how often it is right.
class Guesser {
 public:
  /// Of the experts that guessed layers used, those that were among the first k guesses.
  struct Recall {
    double guessed, used;
  };

  /// `predictor` may be null. `fixedWidth` is the user's prefetch width, if any.
  Guesser(const LayerTable& table, std::unique_ptr<Predictor> predictor, int fixedWidth)
      : table_(table), predictor_(std::move(predictor)), fixedWidth_(fixedWidth), guesses_(table.layers().size()) {}

  /// Hints only at each token's first so many guesses.
  void limitRanks(size_t ranks) { maxRanks_ = ranks; }
  /// The router's probabilities, a row for each token, for the next call of `observe`.
  void useProbs(std::span<const float> probs) { probs_ = probs; }
  /// `pairs` has k for each token. Hints are made only if they are `wanted`, and only then are `rows` read.
  Hints observe(int layer, Phase phase, const float* rows, size_t width, std::span<const Pair> pairs, bool wanted);

  Recall recall() const { return recall_; }

 private:
  /// For each token.
  using Guesses = std::vector<std::vector<uint32_t>>;

  void score(Guesses& guesses, size_t k, std::span<const Pair> pairs);
  Hints merge(const Guesses& guesses, const Layer& layer, size_t count) const;

  const LayerTable& table_;
  std::unique_ptr<Predictor> predictor_;
  int fixedWidth_;
  size_t maxRanks_ = SIZE_MAX;
  std::span<const float> probs_;
  /// For each layer of the table.
  std::vector<Guesses> guesses_;
  Recall recall_{};
};

}  // namespace titan
