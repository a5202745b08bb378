#pragma once

#include <array>

#include "predict/predictor-spec.h"
#include "simulate/simulated-node.h"
#include "simulate/trace.h"

namespace titan {

/// The machines and settings of one replay. Node 0 is the coordinator.
struct Scenario {
  struct Node {
    /// Empty for a node that is left out.
    std::vector<Layer> layers;
    CacheOptions cache;
    NodeTiming timing;
    /// Whether it starts with its whole share, where that fits.
    bool filled;
    /// Both ways, software included.
    double callMs, linkMsPerByte;
  };
  struct Block {
    /// All but the sharded experts: for one row, and for each of many.
    double denseMs, denseRowMs;
    /// The node that computes each expert. Empty for a layer kept whole.
    std::vector<int> owners;
    /// The node that runs the rest of the layer: the coordinator, unless it is in a worker's stage.
    int host;
  };

  std::vector<Node> nodes;
  std::vector<Block> blocks;
  PredictorSpec predictor;
  /// Once for each step, for each layer's guesses, and for each frame sent.
  double stepMs, guessMs, sendMs;
  /// On the wire: for each row sent to a worker, for each row and each pair of its answer, and for each row that
  /// passes from one stage to the next.
  double rowBytes, answerRowBytes, answerPairBytes, stageRowBytes;
  /// Keeps the caches from one prompt to the next.
  bool warm;
};

struct Tally {
  double tokens, ms, networkMs, wireBytes, roundTrips;
  std::vector<Counters> nodes;
};

/// For each group of prompts: prefill, then decode.
using Tallies = std::vector<std::array<Tally, 2>>;

Tallies simulate(const Trace& trace, const Scenario& scenario);

}  // namespace titan
