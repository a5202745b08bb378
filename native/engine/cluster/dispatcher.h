#pragma once

#include <atomic>
#include <map>
#include <vector>

#include "cluster/block.h"
#include "cluster/calls.h"
#include "predict/guesser.h"

namespace titan {

/// For each layer and expert, the nodes to try, in order. The coordinator, node 0, is always the last resort.
using Owners = std::map<int, std::vector<std::vector<int>>>;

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

  void serve(Block& block, const std::atomic<bool>& cancelled);

  const Totals& totals() const { return totals_; }

 private:
  /// A call in flight. Its pairs are a range of `sent_`.
  struct Share {
    uint32_t callId;
    int node;
    size_t first, count;
  };
  /// What `route` has for one node.
  struct Work {
    std::vector<int> pairs;
    size_t sent;
    Hints hints;
  };
  struct Round;

  int ownerOf(int layer, uint32_t expert) const;
  /// Routes `unrouted_`.
  void route(const Round& round, const Hints& hints);
  /// Returns whether the node has more to be sent.
  bool sendFrame(const Round& round, int node);
  bool unpack(const Round& round, std::span<const int> pairs, const std::vector<uint8_t>& rows) const;
  void computeHere(const Round& round, const Work& work);

  ExpertNode& local_;
  Calls& calls_;
  Guesser& guesser_;
  Codec codec_;
  Owners owners_;
  Phase phase_ = Phase::Prefill;
  uint32_t epoch_ = 0, tokenClock_ = 0;
  Totals totals_;

  /// These last for one `serve`, and are kept for their memory. Pairs are given as indexes into the block's.
  std::vector<Calls::Worker> workers_;
  std::vector<Work> work_;
  std::vector<int> unrouted_, sent_;
  std::vector<Share> inFlight_;
  std::vector<Pair> ownPairs_;
  std::vector<float*> ownResults_;
};

}  // namespace titan
