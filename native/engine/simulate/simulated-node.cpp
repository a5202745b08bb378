#include "simulate/simulated-node.h"

namespace titan {

SimulatedNode::SimulatedNode(const LayerTable& table, const CacheOptions& options, std::unique_ptr<Policy> policy,
                             const NodeTiming& timing, double nowMs)
    : timing_(timing),
      readers_(options.readers),
      schedule_(table, options, std::move(policy), [&](const Layer&, int) { return timing.readsPerExpert; }),
      nowMs_(nowMs) {
  for (const Layer& layer : table.layers()) {
    ExpertRead read{layer.expertBytes(), timing.experts.at(layer.index).transferMs / timing.readsPerExpert};
    reads_.insert(reads_.end(), layer.expertCount, read);
  }
}

void SimulatedNode::fill() {
  schedule_.fill({});
  LoadQueue& loads = schedule_.loads();
  while (loads.hasRead(nowMs_)) loads.endRead(loads.startRead(nowMs_), 0, nullptr, nowMs_);
}

void SimulatedNode::startReads(double atMs) {
  LoadQueue& loads = schedule_.loads();
  while (flights_.size() < readers_ && loads.waiting() > 0 && loads.hasRead(atMs)) {
    LoadQueue::Read read = loads.startRead(atMs);
    auto [bytes, transferMs] = reads_[read.key];
    diskFreeMs_ = std::max(diskFreeMs_, atMs + timing_.latencyMs) + transferMs;
    flights_.push_back({read, (bytes + read.index) / timing_.readsPerExpert, transferMs, diskFreeMs_});
  }
}

/// Ends the oldest read, and returns whether that ended its load.
bool SimulatedNode::landOne() {
  Flight flight = flights_.front();
  flights_.pop_front();
  bool ended = schedule_.loads().endRead(flight.read, flight.bytes, nullptr, flight.endMs);
  startReads(flight.endMs);
  return ended;
}

void SimulatedNode::idleUntil(double atMs) {
  nowMs_ = std::max(nowMs_, atMs);
  while (!flights_.empty() && flights_.front().endMs <= nowMs_) landOne();
}

void SimulatedNode::work(double ms) {
  for (nowMs_ += ms; !flights_.empty() && flights_.front().endMs <= nowMs_; landOne()) {
    nowMs_ += timing_.interference * flights_.front().transferMs;
  }
}

void SimulatedNode::run(int layer, Phase phase, std::span<const Pair> pairs, const Hints& hints) {
  const NodeTiming::Expert& cost = timing_.experts[layer];
  schedule_.begin(layer, phase, pairs, hints, nowMs_);
  while (true) {
    const std::vector<Schedule::Need*>& ready = schedule_.ready();
    startReads(nowMs_);
    if (schedule_.isDone()) break;
    double startMs = nowMs_;
    if (ready.empty()) {
      for (bool landed = false; !landed; landed = landOne()) {
        if (flights_.empty()) throw Error("internal", "the simulated cache waits for a read that was never issued");
        nowMs_ = flights_.front().endMs;
      }
      schedule_.counters().stallMs += nowMs_ - startMs;
      continue;
    }
    double ms = timing_.waveMs;
    for (const Schedule::Need* need : ready) ms += std::max(cost.computeMs, cost.rowMs * double(need->pairs.size()));
    work(ms);
    schedule_.counters().computeMs += nowMs_ - startMs;
    schedule_.computed();
  }
  schedule_.end();
}

}  // namespace titan
