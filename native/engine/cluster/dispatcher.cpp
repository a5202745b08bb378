#include "cluster/dispatcher.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/clock.h"
#include "block/program.h"

namespace titan {
namespace {

/// 2 ms of a gigabit link: short enough for sending, computing and replying to overlap, and long beside a call's cost.
constexpr size_t kFrameBytes = 256 << 10;
/// Half of a gRPC message.
constexpr size_t kMaxExactReplyBytes = 128 << 20;

}  // namespace

/// What holds throughout one `serve`.
struct Dispatcher::Round {
  Block& block;
  size_t width;
  Codec codec;
  const std::atomic<bool>& cancelled;

  float* result(int pair) const { return block.out() + pair * width; }
  void applyWeight(int pair) const {
    if (!block.weighted) return;
    float weight = block.pairs[pair].weight;
    for (float& value : std::span(result(pair), width)) value *= weight;
  }
  /// Whether the i-th of `pairs` is the first of them for its row.
  bool startsRow(std::span<const int> pairs, size_t i) const {
    return i == 0 || block.pairs[pairs[i]].row != block.pairs[pairs[i - 1]].row;
  }
};

Dispatcher::Dispatcher(ExpertNode& local, Calls& calls, Guesser& guesser, Codec codec, int nodeCount)
    : local_(local),
      calls_(calls),
      guesser_(guesser),
      codec_(codec),
      totals_{0, 0, std::vector<double>(nodeCount), std::vector<double>(nodeCount)},
      work_(nodeCount) {}

void Dispatcher::useOwners(Owners owners) {
  owners_ = std::move(owners);
  epoch_++;
}

void Dispatcher::beginStep(Phase phase) {
  phase_ = phase;
  if (phase == Phase::Decode) tokenClock_++, local_.advance(1);
}

void Dispatcher::serve(Block& block, const std::atomic<bool>& cancelled) {
  double startMs = nowMs();
  // A worker may add up a row's results only if the model would have.
  bool summable = block.weighted || block.pairs.back().row + 1 == block.pairs.size();
  Round round{block, size_t(rowWidth(local_.table().at(block.layer))), summable ? codec_ : Codec::Exact, cancelled};
  calls_.describeWorkers(workers_);
  workers_[0] = {true, local_.status().wantsHints, false};
  bool hintsWanted = phase_ == Phase::Decode &&
                     std::ranges::any_of(workers_, [](auto worker) { return worker.usable && worker.wantsHints; });
  Hints hints = guesser_.observe(block.layer, phase_, hintsWanted ? block.rows() : nullptr, round.width, block.pairs,
                                 hintsWanted);

  struct Finish {
    Calls& calls;
    ~Finish() { calls.finishLayer(); }
  } finish{calls_};
  sent_.clear(), inFlight_.clear();
  unrouted_.resize(block.pairs.size());
  std::iota(unrouted_.begin(), unrouted_.end(), 0);
  route(round, hints);

  while (!inFlight_.empty()) {
    double waitStartMs = nowMs();
    Calls::Ended ended = calls_.waitForOne(cancelled);
    totals_.networkMs += nowMs() - waitStartMs;
    auto found = std::ranges::find(inFlight_, ended.callId, &Share::callId);
    Share share = *found;
    inFlight_.erase(found);
    std::span<const int> pairs(&sent_[share.first], share.count);
    if (ended.rows && unpack(round, pairs, *ended.rows)) {
      totals_.rowsUsed[share.node] += double(share.count);
      continue;
    }
    totals_.failovers[share.node]++;
    workers_[share.node].usable = false;
    unrouted_.assign(pairs.begin(), pairs.end());
    route(round, {});
  }
  totals_.servingMs += nowMs() - startMs;
}

int Dispatcher::ownerOf(int layer, uint32_t expert) const {
  auto found = owners_.find(layer);
  if (found == owners_.end() || expert >= found->second.size()) return 0;
  for (int node : found->second[expert]) {
    if (size_t(node) < workers_.size() && workers_[node].usable) return node;
  }
  return 0;
}

/// Calls all the workers first, a frame to each in turn, so that they compute while this node does.
void Dispatcher::route(const Round& round, const Hints& hints) {
  for (Work& work : work_) {
    work.pairs.clear(), work.sent = 0;
    work.hints.layer = hints.layer, work.hints.experts.clear(), work.hints.costMs = hints.costMs;
  }
  for (int pair : unrouted_) work_[ownerOf(round.block.layer, round.block.pairs[pair].expert)].pairs.push_back(pair);
  for (uint32_t expert : hints.experts) {
    int node = ownerOf(hints.layer, expert);
    if (workers_[node].wantsHints) work_[node].hints.experts.push_back(expert);
  }
  for (bool more = true; std::exchange(more, false);) {
    for (int node = 1; node < int(work_.size()); node++) more |= sendFrame(round, node);
  }
  if (!work_[0].pairs.empty() || !work_[0].hints.experts.empty()) computeHere(round, work_[0]);
}

bool Dispatcher::sendFrame(const Round& round, int node) {
  Work& work = work_[node];
  std::span<const int> pairs = std::span(work.pairs).subspan(work.sent);
  if (pairs.empty() && work.hints.experts.empty()) return false;
  size_t rowBytes = encodedRowBytes(round.codec, round.width), rowCount = 0, count = 0;
  for (size_t i = 0; i < pairs.size(); i++) rowCount += round.startsRow(pairs, i);
  // A worker that streams would read its experts again for each frame. Exact bits depend on an expert's number of rows.
  if (round.codec == Codec::Fast && workers_[node].holdsAll) {
    size_t frames = 1 + rowCount * rowBytes / kFrameBytes;
    rowCount = (rowCount + frames - 1) / frames;
  }
  for (size_t rows = 0; count < pairs.size() && (rows < rowCount || !round.startsRow(pairs, count)); count++) {
    if (round.codec == Codec::Exact && count * rowBytes >= kMaxExactReplyBytes && round.startsRow(pairs, count)) {
      rowCount = rows;
      break;
    }
    rows += round.startsRow(pairs, count);
  }
  pairs = pairs.first(count);

  Frame frame{.epoch = epoch_,
              .tokenClock = tokenClock_,
              .layer = round.block.layer,
              .phase = phase_,
              .codec = round.codec,
              .rows = std::vector<uint8_t>(rowCount * rowBytes),
              .pairs = std::vector<Pair>(count),
              .hints = std::exchange(work.hints, {})};
  const float* rows = count ? round.block.rows() : nullptr;
  for (uint32_t i = 0, row = 0; i < count; i++) {
    const Pair& pair = round.block.pairs[pairs[i]];
    if (round.startsRow(pairs, i)) {
      encodeRow(round.codec, rows + pair.row * round.width, round.width, &frame.rows[row++ * rowBytes]);
    }
    frame.pairs[i] = {row - 1, pair.expert, pair.weight};
  }
  work.sent += count;
  if (uint32_t callId = calls_.start(node, std::move(frame), work.sent)) {
    inFlight_.push_back({callId, node, sent_.size(), count});
    sent_.insert(sent_.end(), pairs.begin(), pairs.end());
  }
  return work.sent < work.pairs.size();
}

/// In fast mode a worker's sum takes the place of its first pair for that row, and its other pairs become zero.
/// Returns false if the reply has the wrong size.
bool Dispatcher::unpack(const Round& round, std::span<const int> pairs, const std::vector<uint8_t>& rows) const {
  size_t rowBytes = encodedRowBytes(round.codec, round.width), used = 0;
  for (size_t i = 0; i < pairs.size(); i++) {
    if (round.codec == Codec::Fast && !round.startsRow(pairs, i)) {
      std::fill_n(round.result(pairs[i]), round.width, 0.0f);
      continue;
    }
    if (used + rowBytes > rows.size()) return false;
    decodeRow(round.codec, &rows[used], round.width, round.result(pairs[i]));
    used += rowBytes;
    if (round.codec == Codec::Exact) round.applyWeight(pairs[i]);
  }
  return used == rows.size();
}

void Dispatcher::computeHere(const Round& round, const Work& work) {
  Block& block = round.block;
  const GpuRows* gpu = work.pairs.size() == block.pairs.size() ? block.rowsOn(local_.device()) : nullptr;
  if (gpu) {
    local_.run({block.layer, phase_, nullptr, block.pairs, {}, gpu}, work.hints, round.cancelled);
  } else {
    const float* rows = block.rows();
    ownPairs_.clear(), ownResults_.clear();
    for (int pair : work.pairs) ownPairs_.push_back(block.pairs[pair]), ownResults_.push_back(round.result(pair));
    local_.run({block.layer, phase_, rows, ownPairs_, ownResults_}, work.hints, round.cancelled);
    for (int pair : work.pairs) round.applyWeight(pair);
  }
  totals_.rowsUsed[0] += double(work.pairs.size());
}

}  // namespace titan
