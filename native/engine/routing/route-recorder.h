#pragma once

#include <memory>
#include <utility>

#include "cluster/block.h"
#include "predict/predictor.h"
#include "simulate/trace.h"

namespace titan {

/// Keeps what the routers chose, for a trace.
class RouteRecorder {
 public:
  /// Each has a row for every token that passed the layer. The guesses were made one layer earlier.
  struct Rows {
    std::vector<uint16_t> topk, guesses;
    std::vector<float> probs;
  };

  RouteRecorder(const LayerTable& table, std::unique_ptr<Predictor> lookahead, size_t guessCount)
      : table_(table), lookahead_(std::move(lookahead)), guessCount_(guessCount), rows_(table.layers().size()) {}

  /// `probs` is empty for a router that the tap cannot see. The chosen experts then share the probability.
  void record(Block& block, size_t width, std::span<const float> probs) {
    size_t ordinal = table_.ordinalOf(block.layer);
    size_t k = table_.at(block.layer).expertsUsed, experts = table_.at(block.layer).expertCount;
    Rows& rows = rows_[ordinal];
    rows.probs.insert(rows.probs.end(), probs.begin(), probs.end());
    for (size_t first = 0; first < block.pairs.size(); first += k) {
      std::span<const Pair> chosen = block.pairs.subspan(first, k);
      if (probs.empty()) rows.probs.resize(rows.probs.size() + experts);
      for (const Pair& pair : chosen) {
        rows.topk.push_back(uint16_t(pair.expert));
        if (probs.empty() && pair.expert < experts) rows.probs[rows.probs.size() - experts + pair.expert] += 1.0f / k;
      }
      if (ordinal + 1 == rows_.size()) continue;
      Observation seen{block.layer, 0, {block.rows() + chosen[0].row * width, width}, chosen, {}};
      std::vector<uint32_t> guesses = lookahead_->guess(seen, table_.layers()[ordinal + 1].index, int(guessCount_));
      guesses.resize(guessCount_, kNoExpert);
      rows_[ordinal + 1].guesses.insert(rows_[ordinal + 1].guesses.end(), guesses.begin(), guesses.end());
    }
  }

  /// For each layer, all since the last call.
  std::vector<Rows> take() { return std::exchange(rows_, std::vector<Rows>(rows_.size())); }

 private:
  const LayerTable& table_;
  std::unique_ptr<Predictor> lookahead_;
  size_t guessCount_;
  std::vector<Rows> rows_;
};

}  // namespace titan
