#pragma once

#include <atomic>
#include <map>
#include <vector>

#include "cluster/calls.h"
#include "predict/guesser.h"

namespace titan {

/// For each layer and expert, the nodes to try, in order. The coordinator, node 0, is always the last resort.
using Owners = std::map<int, std::vector<std::vector<int>>>;

/// One layer's experts as llama.cpp asks for them. Pairs are in the order of their rows.
struct Block {
  int layer;
  const float* rows;
  std::span<const Pair> pairs;
  /// Whether the results are to be multiplied by the pairs' weights. The model then only ever adds them up.
  bool weighted;
  /// A row for each pair.
  float* out;
};

/// Sends each layer's pairs to their owners, computes its own meanwhile, and reroutes what a worker fails to answer.
class Dispatcher {
 public:
  struct Totals {
    /// All time spent in `serve`, and the part of it spent waiting for workers.
    double servingMs, networkMs;
    /// For each node, the pairs whose results were used, and the calls that had to go elsewhere.
    std::vector<double> rowsUsed, failovers;
  };

  Dispatcher(ExpertNode& local, Calls& calls, Guesser& guesser, Codec codec, int nodeCount);

  /// Call these two between steps.
  void useOwners(Owners owners);
  void beginStep(Phase phase);

  void serve(const Block& block, const std::atomic<bool>& cancelled);

  const Totals& totals() const { return totals_; }

 private:
  /// The pairs that one node is computing, as indexes into the block's.
  struct Share {
    int node;
    std::vector<int> pairs;
  };
  struct Round;

  int ownerOf(const Round& round, int layer, uint32_t expert) const;
  void route(Round& round, const std::vector<int>& pairs, const Hints& hints);
  Frame pack(const Round& round, const std::vector<int>& pairs) const;
  bool unpack(const Round& round, const std::vector<int>& pairs, const std::vector<uint8_t>& rows) const;
  void computeHere(const Round& round, const std::vector<int>& pairs, const Hints& hints);

  ExpertNode& local_;
  Calls& calls_;
  Guesser& guesser_;
  Codec codec_;
  Owners owners_;
  Phase phase_ = Phase::Prefill;
  uint32_t epoch_ = 0, tokenClock_ = 0;
  Totals totals_;
};

}  // namespace titan
