#pragma once

#include <cmath>
#include <map>

#include "predict/predictor.h"
#include "predict/ranking.h"

namespace titan {

/// Scores the experts of layer `target` from an earlier layer.
struct LinearTable {
  int target;
  size_t experts;
  /// A row of scores for each expert of the earlier layer, and then a row of biases.
  std::vector<float> weights;
};

/// By the earlier layer.
using LinearTables = std::map<int, LinearTable>;

/// What a probe reads. The floor stands for experts that the router has masked.
inline float logProbability(float probability) { return std::log(probability > 1e-9f ? probability : 1e-9f); }

/// A fitted predictor: a transition table adds the rows of the chosen experts, and a logistic probe weighs every row
/// by its expert's log-probability.
class LinearPredictor : public Predictor {
 public:
  enum class Input { Chosen, LogProbabilities };

  /// `tables` must outlive it.
  LinearPredictor(Input input, int depth, const LinearTables& tables) : input_(input), depth_(depth), tables_(tables) {}

  int depth() const override { return depth_; }

  std::vector<uint32_t> guess(const Observation& seen, int layer, int count) override {
    auto found = tables_.find(seen.layer);
    if (found == tables_.end() || found->second.target != layer) return {};
    const auto& [target, experts, weights] = found->second;
    if (input_ == Input::LogProbabilities && seen.probs.size() != experts) return {};
    scores_.assign(weights.end() - experts, weights.end());
    auto add = [&](const float* row, float factor) {
      for (size_t e = 0; e < scores_.size(); e++) scores_[e] += factor * row[e];
    };
    if (input_ == Input::LogProbabilities) {
      for (size_t e = 0; e < experts; e++) add(&weights[e * experts], logProbability(seen.probs[e]));
    } else {
      for (const Pair& pair : seen.chosen) {
        if (pair.expert < experts) add(&weights[pair.expert * experts], 1);
      }
    }
    return highest(scores_, count);
  }

 private:
  Input input_;
  int depth_;
  const LinearTables& tables_;
  std::vector<float> scores_;
};

}  // namespace titan
