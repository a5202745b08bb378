#pragma once

#include <atomic>
#include <vector>

#include "cluster/row-codec.h"
#include "experts/expert-node.h"

namespace titan {

/// One layer's work for one worker, as in proto/titan/v1/experts.proto.
struct Frame {
  uint32_t callId = 0, epoch = 0, timeLeftMs = 0, tokenClock = 0;
  int layer = 0;
  Phase phase = Phase::Decode;
  Codec codec = Codec::Exact;
  std::vector<uint8_t> rows;
  std::vector<Pair> pairs;
  Hints hints;
};

/// Checks a frame from the network, computes it and returns the reply's rows: in exact mode one for each pair,
/// in fast mode one weighted sum for each row, added up in the order of the pairs.
std::vector<uint8_t> serveFrame(ExpertNode& node, const Frame& frame, const std::atomic<bool>& cancelled);

}  // namespace titan
