#include "predict/guesser.h"

#include <algorithm>

#include "base/clock.h"

namespace titan {
namespace {

/// Further ahead, recall falls off; and a larger batch needs most experts anyway.
constexpr int kMaxLayersAhead = 3;
constexpr size_t kMaxTokens = 8;

}  // namespace

void Guesser::score(int layer, std::span<const Pair> pairs) {
  size_t k = table_.at(layer).expertsUsed;
  if (layer != guessedLayer_ || pairs.size() != guesses_.size() * k) return;
  for (size_t p = 0; p < pairs.size(); p++) {
    const std::vector<uint32_t>& guesses = guesses_[p / k];
    if (guesses.empty()) continue;
    recall_.guessed +=
        double(std::count(guesses.begin(), guesses.begin() + std::min(k, guesses.size()), pairs[p].expert));
    recall_.used++;
  }
}

Hints Guesser::observe(int layer, Phase phase, const float* rows, size_t width, std::span<const Pair> pairs,
                       bool wanted) {
  score(layer, pairs);
  guesses_.clear();
  size_t ordinal = table_.ordinalOf(layer), k = table_.at(layer).expertsUsed;
  if (!predictor_ || !wanted || phase != Phase::Decode || pairs.size() > kMaxTokens * k) return {};
  if (ordinal + 1 == table_.layers().size()) return {};
  const Layer& next = table_.layers()[ordinal + 1];
  if (next.index > layer + kMaxLayersAhead) return {};

  double startMs = nowMs();
  int count = std::max(next.expertsUsed, fixedWidth_);
  for (size_t first = 0; first + k <= pairs.size(); first += k) {
    Observation seen{layer, {rows + pairs[first].row * width, width}, pairs.subspan(first, k)};
    guesses_.push_back(predictor_->guess(seen, next.index, count));
  }
  Hints hints{guessedLayer_ = next.index, {}};
  for (size_t rank = 0; rank < size_t(count); rank++) {
    for (const std::vector<uint32_t>& guesses : guesses_) {
      if (rank >= guesses.size() || guesses[rank] >= uint32_t(next.expertCount)) continue;
      if (!std::ranges::count(hints.experts, guesses[rank])) hints.experts.push_back(guesses[rank]);
    }
  }
  hints.costMs = nowMs() - startMs;
  return hints;
}

}  // namespace titan
