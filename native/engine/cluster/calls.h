#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "cluster/frame.h"
#include "cluster/patience.h"

namespace titan {

/// Carries frames to workers. It must not block.
struct Transport {
  std::function<void(int node, Frame frame)> send;
  std::function<void(int node, uint32_t callId)> cancel;
};

/// The calls in flight, and which workers can take more. Replies and link changes arrive on another thread.
class Calls {
 public:
  struct Worker {
    bool usable, wantsHints;
    /// Its whole share fits its memory.
    bool holdsAll;
  };
  struct Ended {
    uint32_t callId;
    /// Empty if the worker failed, was lost or took too long.
    std::optional<std::vector<uint8_t>> rows;
  };

  /// Node 0 is the coordinator. Workers start out lost. A wait polls for `pollMs` before it sleeps.
  Calls(int nodeCount, bool hedge, double pollMs, Transport transport);

  void setLinked(int node, bool linked, bool wantsHints, bool holdsAll);
  /// A reply to a call that was given up only shows that its worker is free again.
  void deliver(int node, uint32_t callId, std::optional<std::vector<uint8_t>> rows, bool wantsHints);
  /// Makes `waitForOne` look at its flag.
  void wake();

  void describeWorkers(std::vector<Worker>& workers);
  /// Returns the call's id. A frame with no pairs is only sent. `pairs` counts the frame's own and those of the
  /// layer's earlier frames, which the worker computes first.
  uint32_t start(int node, Frame frame, size_t pairs);
  /// Waits until any started call ends. Throws if `cancelled` is set.
  Ended waitForOne(const std::atomic<bool>& cancelled);
  /// Ends a layer: cancels the calls that are still wanted, and notes what the detours around late ones cost.
  void finishLayer();

 private:
  struct Call {
    enum class State { Waiting, Ended, GivenUp };
    int node;
    Phase phase;
    size_t pairs;
    double startMs, giveUpMs, detourMs = 0;
    State state = State::Waiting;
    std::optional<std::vector<uint8_t>> rows;
  };
  struct Node {
    bool linked = false, wantsHints = false, holdsAll = false;
    /// Calls that were given up and not answered yet. New work would only queue behind them.
    int overdue = 0;
    Patience patience;
  };

  bool hedge_;
  double pollMs_;
  /// Rises with each reply, for a wait that polls without the mutex.
  std::atomic<uint32_t> replies_ = 0;
  Transport transport_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Node> nodes_;
  std::map<uint32_t, Call> calls_;
  uint32_t lastCallId_ = 0;
};

}  // namespace titan
