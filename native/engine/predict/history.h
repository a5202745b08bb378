#pragma once

#include <map>

#include "predict/predictor.h"
#include "predict/ranking.h"

namespace titan {

/// Guesses the experts that the sequence's last token chose in that layer.
class PreviousToken : public Predictor {
 public:
  void observe(const Observation& seen) override {
    std::vector<uint32_t>& experts = chosen_[{seen.sequence, seen.layer}];
    experts.clear();
    for (const Pair& pair : seen.chosen) experts.push_back(pair.expert);
  }

  std::vector<uint32_t> guess(const Observation& seen, int layer, int count) override {
    std::vector<uint32_t> experts = chosen_[{seen.sequence, layer}];
    experts.resize(std::min(experts.size(), size_t(count)));
    return experts;
  }

 private:
  std::map<std::pair<size_t, int>, std::vector<uint32_t>> chosen_;
};

/// Guesses the last token's runners-up, ranks k+1 on: the experts that it chose are in the cache already.
class PreviousRank : public Predictor {
 public:
  void observe(const Observation& seen) override {
    std::vector<float>& probs = probs_[{seen.sequence, seen.layer}];
    probs.assign(seen.probs.begin(), seen.probs.end());
    for (const Pair& pair : seen.chosen) {
      if (pair.expert < probs.size()) probs[pair.expert] = kChosen;
    }
  }

  std::vector<uint32_t> guess(const Observation& seen, int layer, int count) override {
    const std::vector<float>& probs = probs_[{seen.sequence, layer}];
    return highest(probs, std::min(size_t(count), probs.size() - std::ranges::count(probs, kChosen)));
  }

 private:
  static constexpr float kChosen = -1e30f;
  std::map<std::pair<size_t, int>, std::vector<float>> probs_;
};

}  // namespace titan
