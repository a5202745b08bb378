#include "cluster/dispatcher.h"

#include <algorithm>
#include <numeric>

#include "base/clock.h"
#include "block/program.h"

namespace titan {

/// The state of one `serve`.
struct Dispatcher::Round {
  const Block& block;
  size_t width;
  Codec codec;
  const std::atomic<bool>& cancelled;
  std::vector<Calls::Worker> workers;
  std::map<uint32_t, Share> inFlight;

  float* result(int pair) const { return block.out + pair * width; }
  void applyWeight(int pair) const {
    if (!block.weighted) return;
    float weight = block.pairs[pair].weight;
    for (float& value : std::span(result(pair), width)) value *= weight;
  }
  /// Whether the i-th of `pairs` is the first of them for its row.
  bool startsRow(const std::vector<int>& pairs, size_t i) const {
    return i == 0 || block.pairs[pairs[i]].row != block.pairs[pairs[i - 1]].row;
  }
};

Dispatcher::Dispatcher(ExpertNode& local, Calls& calls, Guesser& guesser, Codec codec, int nodeCount)
    : local_(local),
      calls_(calls),
      guesser_(guesser),
      codec_(codec),
      totals_{0, 0, std::vector<double>(nodeCount), std::vector<double>(nodeCount)} {}

void Dispatcher::useOwners(Owners owners) {
  owners_ = std::move(owners);
  epoch_++;
}

void Dispatcher::beginStep(Phase phase) {
  phase_ = phase;
  if (phase == Phase::Decode) tokenClock_++, local_.advance(1);
}

void Dispatcher::serve(const Block& block, const std::atomic<bool>& cancelled) {
  double startMs = nowMs();
  // A worker may add up a row's results only if the model would have.
  bool summable = block.weighted || block.pairs.back().row + 1 == block.pairs.size();
  Round round{block,
              size_t(rowWidth(local_.table().at(block.layer))),
              summable ? codec_ : Codec::Exact,
              cancelled,
              calls_.workers(),
              {}};
  round.workers[0] = {true, local_.status().wantsHints};
  bool hintsWanted = std::ranges::any_of(round.workers, [](auto worker) { return worker.usable && worker.wantsHints; });
  Hints hints = guesser_.observe(block.layer, phase_, block.rows, round.width, block.pairs, hintsWanted);

  struct Finish {
    Calls& calls;
    ~Finish() { calls.finishLayer(); }
  } finish{calls_};
  std::vector<int> all(block.pairs.size());
  std::iota(all.begin(), all.end(), 0);
  route(round, all, hints);

  while (!round.inFlight.empty()) {
    double waitStartMs = nowMs();
    Calls::Ended ended = calls_.waitForOne(cancelled);
    totals_.networkMs += nowMs() - waitStartMs;
    Share share = std::move(round.inFlight.extract(ended.callId).mapped());
    if (ended.rows && unpack(round, share.pairs, *ended.rows)) {
      totals_.rowsUsed[share.node] += double(share.pairs.size());
      continue;
    }
    totals_.failovers[share.node]++;
    round.workers[share.node].usable = false;
    route(round, share.pairs, {});
  }
  totals_.servingMs += nowMs() - startMs;
}

int Dispatcher::ownerOf(const Round& round, int layer, uint32_t expert) const {
  auto found = owners_.find(layer);
  if (found == owners_.end() || expert >= found->second.size()) return 0;
  for (int node : found->second[expert]) {
    if (size_t(node) < round.workers.size() && round.workers[node].usable) return node;
  }
  return 0;
}

/// Calls all the workers first, so that they compute while this node does.
void Dispatcher::route(Round& round, const std::vector<int>& pairs, const Hints& hints) {
  std::vector<std::vector<int>> pairsOf(round.workers.size());
  std::vector<Hints> hintsOf(round.workers.size(), {hints.layer, {}, hints.costMs});
  for (int pair : pairs) pairsOf[ownerOf(round, round.block.layer, round.block.pairs[pair].expert)].push_back(pair);
  for (uint32_t expert : hints.experts) {
    int node = ownerOf(round, hints.layer, expert);
    if (round.workers[node].wantsHints) hintsOf[node].experts.push_back(expert);
  }
  for (int node = 1; node < int(round.workers.size()); node++) {
    if (pairsOf[node].empty() && hintsOf[node].experts.empty()) continue;
    Frame frame = pack(round, pairsOf[node]);
    frame.hints = std::move(hintsOf[node]);
    if (uint32_t callId = calls_.start(node, std::move(frame)))
      round.inFlight[callId] = {node, std::move(pairsOf[node])};
  }
  if (!pairsOf[0].empty() || !hintsOf[0].experts.empty()) computeHere(round, pairsOf[0], hintsOf[0]);
}

Frame Dispatcher::pack(const Round& round, const std::vector<int>& pairs) const {
  Frame frame{
      .epoch = epoch_, .tokenClock = tokenClock_, .layer = round.block.layer, .phase = phase_, .codec = round.codec};
  size_t rowBytes = encodedRowBytes(round.codec, round.width);
  uint32_t rowCount = 0;
  for (size_t i = 0; i < pairs.size(); i++) {
    const Pair& pair = round.block.pairs[pairs[i]];
    if (round.startsRow(pairs, i)) {
      frame.rows.resize(++rowCount * rowBytes);
      encodeRow(round.codec, round.block.rows + pair.row * round.width, round.width,
                &frame.rows[(rowCount - 1) * rowBytes]);
    }
    frame.pairs.push_back({rowCount - 1, pair.expert, pair.weight});
  }
  return frame;
}

/// In fast mode a worker's sum takes the place of its first pair for that row, and its other pairs become zero.
/// Returns false if the reply has the wrong size.
bool Dispatcher::unpack(const Round& round, const std::vector<int>& pairs, const std::vector<uint8_t>& rows) const {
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

void Dispatcher::computeHere(const Round& round, const std::vector<int>& pairs, const Hints& hints) {
  std::vector<Pair> own;
  std::vector<float*> results;
  for (int pair : pairs) own.push_back(round.block.pairs[pair]), results.push_back(round.result(pair));
  local_.run({round.block.layer, phase_, round.block.rows, own, results}, hints, round.cancelled);
  for (int pair : pairs) round.applyWeight(pair);
  totals_.rowsUsed[0] += double(pairs.size());
}

}  // namespace titan
