#pragma once

#include "predict/predictor-spec.h"
#include "simulate/trace.h"

namespace titan {

/// The token that a replay has reached.
struct TraceCursor {
  const Trace& trace;
  const Trace::Prompt* prompt = nullptr;
  size_t token = 0;
};

/// Reads its guesses from the trace: the truth, for the oracle, or what lookahead guessed when the trace was made.
class RecordedGuesses : public Predictor {
 public:
  using Array = std::span<const uint16_t> Trace::Prompt::*;

  RecordedGuesses(const TraceCursor& cursor, Array array, int depth) : cursor_(cursor), array_(array), depth_(depth) {}

  int depth() const override { return depth_; }

  std::vector<uint32_t> guess(const Observation&, int layer, int count) override {
    std::vector<uint32_t> experts;
    experts.reserve(count);
    for (uint16_t expert : cursor_.trace.row(*cursor_.prompt, cursor_.prompt->*array_, cursor_.token, layer)) {
      if (expert != kNoExpert && int(experts.size()) < count) experts.push_back(expert);
    }
    return experts;
  }

 private:
  const TraceCursor& cursor_;
  Array array_;
  int depth_;
};

/// Null for "none". Both arguments must outlive the result.
inline std::unique_ptr<Predictor> makeReplayedPredictor(const PredictorSpec& spec, const TraceCursor& cursor) {
  if (spec.kind == "oracle") return std::make_unique<RecordedGuesses>(cursor, &Trace::Prompt::topk, spec.depth);
  if (spec.kind == "lookahead") return std::make_unique<RecordedGuesses>(cursor, &Trace::Prompt::guesses, 1);
  return makePredictor(spec);
}

}  // namespace titan
