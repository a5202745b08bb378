#include "cluster/calls.h"

#include <algorithm>
#include <cmath>

#include "base/clock.h"

namespace titan {

Calls::Calls(int nodeCount, bool hedge, double pollMs, Transport transport)
    : hedge_(hedge), pollMs_(pollMs), transport_(std::move(transport)), nodes_(nodeCount) {}

void Calls::setLinked(int node, bool linked, bool wantsHints, bool holdsAll) {
  std::lock_guard lock(mutex_);
  nodes_.at(node) = {linked, wantsHints, holdsAll};
  // Whatever was sent on the old stream will never be answered.
  std::erase_if(calls_,
                [&](auto& entry) { return entry.second.node == node && entry.second.state == Call::State::GivenUp; });
  for (auto& [id, call] : calls_) {
    if (call.node == node) call.state = Call::State::Ended;
  }
  changed_.notify_all();
}

void Calls::deliver(int node, uint32_t callId, std::optional<std::vector<uint8_t>> rows, bool wantsHints) {
  std::unique_lock lock(mutex_);
  auto found = calls_.find(callId);
  if (found == calls_.end() || found->second.node != node || found->second.state == Call::State::Ended) return;
  Call& call = found->second;
  Node& worker = nodes_[node];
  double now = nowMs(), elapsedMs = now - call.startMs;
  worker.wantsHints = wantsHints;
  if (call.state == Call::State::GivenUp) {
    // With no detour noted, it is still under way, and so slower than this reply.
    if (rows)
      worker.patience.answeredLate(call.phase, call.pairs, elapsedMs, call.detourMs ? call.detourMs : elapsedMs, now);
    worker.overdue--;
    calls_.erase(found);
    return;
  }
  if (rows) worker.patience.answeredInTime(call.phase, call.pairs, elapsedMs);
  call.state = Call::State::Ended, call.rows = std::move(rows);
  lock.unlock();
  replies_++;
  changed_.notify_all();
}

void Calls::wake() {
  std::lock_guard lock(mutex_);
  changed_.notify_all();
}

void Calls::describeWorkers(std::vector<Worker>& workers) {
  std::lock_guard lock(mutex_);
  workers.clear();
  double now = nowMs();
  for (const Node& node : nodes_) {
    workers.push_back(
        {node.linked && node.overdue == 0 && !node.patience.isResting(now), node.wantsHints, node.holdsAll});
  }
}

uint32_t Calls::start(int node, Frame frame, size_t pairs) {
  if (!frame.pairs.empty()) {
    std::lock_guard lock(mutex_);
    double now = nowMs(), deadlineMs = Patience::deadlineMs(pairs);
    double waitMs = hedge_ ? nodes_[node].patience.hedgeAfterMs(frame.phase, pairs) : deadlineMs;
    frame.callId = ++lastCallId_ ? lastCallId_ : ++lastCallId_;
    frame.timeLeftMs = uint32_t(deadlineMs);
    calls_[frame.callId] = {node,
                            frame.phase,
                            pairs,
                            now,
                            now + waitMs,
                            0,
                            nodes_[node].linked ? Call::State::Waiting : Call::State::Ended};
  }
  uint32_t callId = frame.callId;
  transport_.send(node, std::move(frame));
  return callId;
}

Calls::Ended Calls::waitForOne(const std::atomic<bool>& cancelled) {
  std::unique_lock lock(mutex_);
  const double sleepFromMs = nowMs() + pollMs_;
  while (!cancelled) {
    double now = nowMs(), wakeMs = now + 1000;
    for (auto& [id, call] : calls_) {
      if (call.state == Call::State::Ended) {
        Ended ended{id, {}};
        ended.rows.swap(call.rows);
        calls_.erase(ended.callId);
        return ended;
      }
      if (call.state != Call::State::Waiting) continue;
      if (now >= call.giveUpMs) {
        call.state = Call::State::GivenUp, nodes_[call.node].overdue++;
        return {id, std::nullopt};
      }
      wakeMs = std::min(wakeMs, call.giveUpMs);
    }
    if (now >= sleepFromMs) {
      changed_.wait_for(lock, Milliseconds(wakeMs - now));
      continue;
    }
    const uint32_t seen = replies_;
    lock.unlock();
    while (replies_ == seen && nowMs() < sleepFromMs) continue;
    lock.lock();
  }
  throw Error("cancelled", "interrupted");
}

void Calls::finishLayer() {
  std::lock_guard lock(mutex_);
  for (auto& [id, call] : calls_) {
    if (call.state == Call::State::Waiting) transport_.cancel(call.node, id);
    if (call.state == Call::State::GivenUp && call.detourMs == 0) call.detourMs = nowMs() - call.startMs;
  }
  std::erase_if(calls_, [](const auto& entry) { return entry.second.state != Call::State::GivenUp; });
}

}  // namespace titan
