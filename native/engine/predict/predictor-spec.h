#pragma once

#include <memory>
#include <string>

#include "base/error.h"
#include "predict/history.h"
#include "predict/linear.h"

namespace titan {

struct PredictorSpec {
  std::string kind = "none";
  /// These two are for the fitted kinds, transition and probe.
  int depth = 1;
  LinearTables tables;

  bool needsProbs() const { return kind == "previous-rank" || kind == "probe"; }
};

/// Makes the kinds that are the same live and in a replay. Null for "none". `spec` must outlive the result.
inline std::unique_ptr<Predictor> makePredictor(const PredictorSpec& spec) {
  using Input = LinearPredictor::Input;
  if (spec.kind == "none") return nullptr;
  if (spec.kind == "previous-token") return std::make_unique<PreviousToken>();
  if (spec.kind == "previous-rank") return std::make_unique<PreviousRank>();
  if (spec.kind == "transition") return std::make_unique<LinearPredictor>(Input::Chosen, spec.depth, spec.tables);
  if (spec.kind == "probe") return std::make_unique<LinearPredictor>(Input::LogProbabilities, spec.depth, spec.tables);
  throw Error("invalid_input", "there is no predictor named \"", spec.kind.substr(0, 40), "\"");
}

}  // namespace titan
