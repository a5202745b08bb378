#pragma once

#include "predict/predictor-spec.h"
#include "simulate/trace.h"

namespace titan {

/// Of a predictor's first m guesses. Recall is `right / used`, and precision `right / guessed`.
struct GuessCount {
  double right, guessed, used;
};

/// Judges a predictor on the tokens that were decoded. The result is by group, by layer, and then by each m of
/// `widths`.
std::vector<GuessCount> countGuesses(const Trace& trace, const PredictorSpec& spec, const std::vector<int>& widths);

}  // namespace titan
