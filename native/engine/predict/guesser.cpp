#include "predict/guesser.h"

#include <algorithm>
#include <utility>

#include "base/clock.h"

namespace titan {
namespace {

/// Across more layers that the table lacks, recall falls off; and a larger batch needs most experts anyway.
constexpr int kMaxLayersSkipped = 2;
constexpr size_t kMaxTokens = 8;

}  // namespace

void Guesser::score(Guesses& guesses, size_t k, std::span<const Pair> pairs) {
  for (size_t p = 0; pairs.size() == guesses.size() * k && p < pairs.size(); p++) {
    const std::vector<uint32_t>& own = guesses[p / k];
    if (own.empty()) continue;
    recall_.guessed += double(std::count(own.begin(), own.begin() + std::min(k, own.size()), pairs[p].expert));
    recall_.used++;
  }
  guesses.clear();
}

/// Every token's first guess, then every token's second, and so on.
Hints Guesser::merge(const Guesses& guesses, const Layer& layer, size_t count) const {
  Hints hints{layer.index, {}};
  for (size_t rank = 0; rank < std::min(count, maxRanks_); rank++) {
    for (const std::vector<uint32_t>& own : guesses) {
      if (rank >= own.size() || own[rank] >= uint32_t(layer.expertCount)) continue;
      if (!std::ranges::count(hints.experts, own[rank])) hints.experts.push_back(own[rank]);
    }
  }
  return hints;
}

Hints Guesser::observe(int layer, Phase phase, const float* rows, size_t width, std::span<const Pair> pairs,
                       bool wanted) {
  std::span<const float> probs = std::exchange(probs_, {});
  if (!predictor_ || pairs.empty()) return {};
  double startMs = nowMs();
  size_t ordinal = table_.ordinalOf(layer);
  size_t k = table_.layers()[ordinal].expertsUsed, experts = table_.layers()[ordinal].expertCount;
  size_t tokens = pairs.size() / k;
  score(guesses_[ordinal], k, pairs);
  auto seen = [&](size_t token, size_t sequence) {
    return Observation{layer, sequence,
                       rows ? std::span(rows + pairs[token * k].row * width, width) : std::span<const float>(),
                       pairs.subspan(token * k, k),
                       probs.size() == tokens * experts ? probs.subspan(token * experts, experts) : probs.first(0)};
  };
  if (phase != Phase::Decode) return predictor_->observe(seen(tokens - 1, 0)), Hints{};
  if (tokens > kMaxTokens) return {};
  for (size_t token = 0; token < tokens; token++) predictor_->observe(seen(token, token));

  size_t ahead = ordinal + predictor_->depth();
  if (!wanted || ahead >= table_.layers().size()) return {};
  const Layer& next = table_.layers()[ahead];
  if (next.index > layer + predictor_->depth() * (1 + kMaxLayersSkipped)) return {};
  int count = std::max(next.expertsUsed, fixedWidth_);
  Guesses& guesses = guesses_[ahead];
  guesses.resize(tokens);
  for (size_t token = 0; token < tokens; token++) {
    guesses[token] = predictor_->guess(seen(token, token), next.index, count);
  }
  Hints hints = merge(guesses, next, count);
  hints.costMs = nowMs() - startMs;
  return hints;
}

}  // namespace titan
