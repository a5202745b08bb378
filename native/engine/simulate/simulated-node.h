#pragma once

#include <deque>

#include "cache/schedule.h"

namespace titan {

/// How long things take on one node.
struct NodeTiming {
  /// For one expert of a layer: its turn on the disk, and its compute for one row and for each of many.
  struct Expert {
    double transferMs, computeMs, rowMs;
  };
  /// By the layer's number.
  std::vector<Expert> experts;
  int readsPerExpert;
  /// The wait before a read's turn on the disk. Readers wait side by side.
  double latencyMs;
  /// The part of a read's turn that is taken from whatever the node computes meanwhile.
  double interference;
  /// For each call of the kernel, however many experts it computes.
  double waveMs;
};

/// A node with the engine's own schedule, and a clock in place of its disk and its kernel.
class SimulatedNode {
 public:
  /// `table` and `timing` must outlive it.
  SimulatedNode(const LayerTable& table, const CacheOptions& options, std::unique_ptr<Policy> policy,
                const NodeTiming& timing, double nowMs);

  /// Loads the whole share in no time, if it fits.
  void fill();
  /// What `ExpertNode::run` does.
  void run(int layer, Phase phase, std::span<const Pair> pairs, const Hints& hints);
  /// Computes something else, while the disk goes on.
  void work(double ms);
  void idleUntil(double atMs);

  double nowMs() const { return nowMs_; }
  Schedule& schedule() { return schedule_; }

 private:
  struct Flight {
    LoadQueue::Read read;
    size_t bytes;
    double transferMs, endMs;
  };
  struct ExpertRead {
    size_t bytes;
    double transferMs;
  };

  void startReads(double atMs);
  bool landOne();

  const NodeTiming& timing_;
  size_t readers_;
  Schedule schedule_;
  /// By key.
  std::vector<ExpertRead> reads_;
  /// The disk serves reads in turn, so they end in this order.
  std::deque<Flight> flights_;
  double nowMs_, diskFreeMs_ = 0;
};

}  // namespace titan
