#include "simulate/simulation.h"

#include <bit>
#include <optional>
#include <utility>

#include "predict/guesser.h"
#include "simulate/belady.h"
#include "simulate/replayed-predictor.h"

namespace titan {
namespace {

void moveInto(Counters& total, Counters& counters) {
  using Values = std::array<double, sizeof(Counters) / sizeof(double)>;
  Values sums = std::bit_cast<Values>(total), values = std::bit_cast<Values>(std::exchange(counters, {}));
  for (size_t i = 0; i < sums.size(); i++) sums[i] += values[i];
  total = std::bit_cast<Counters>(sums);
}

/// The layers that do not stay with llama.cpp, as a guesser needs them.
std::vector<Layer> shardedLayers(const Trace& trace, const Scenario& scenario) {
  std::vector<Layer> layers;
  for (size_t layer = 0; layer < trace.layers; layer++) {
    if (!scenario.blocks[layer].owners.empty()) layers.push_back({int(layer), int(trace.experts), int(trace.k)});
  }
  return layers;
}

class Simulation {
 public:
  Simulation(const Trace& trace, const Scenario& scenario)
      : trace_(trace),
        scenario_(scenario),
        cursor_{trace},
        sharded_(shardedLayers(trace, scenario)),
        nodes_(scenario.nodes.size()),
        work_(nodes_.size()) {
    for (const Scenario::Node& node : scenario.nodes) tables_.emplace_back(node.layers);
    if (scenario.nodes[0].cache.policy == "belady") future_.emplace(trace);
  }

  Tallies run() {
    Tally empty{.nodes = std::vector<Counters>(nodes_.size())};
    Tallies tallies(trace_.groups, {empty, empty});
    for (size_t p = 0; p < trace_.prompts.size(); p++) {
      const Trace::Prompt& prompt = *(cursor_.prompt = &trace_.prompts[p]);
      if (p == 0 || !scenario_.warm) restart();
      for (size_t first = 0, end; first < prompt.tokens(); first = end) {
        end = prompt.batchEnd(first);
        phase_ = end - first == 1 ? Phase::Decode : Phase::Prefill;
        tally_ = &tallies[prompt.group][phase_ == Phase::Decode];
        step(p, first, end);
      }
    }
    return tallies;
  }

 private:
  /// One node's part of a layer.
  struct Work {
    std::vector<Pair> pairs;
    Hints hints;
  };
  struct Answer {
    double readyMs, wireMs;
  };

  void restart() {
    for (size_t n = 0; n < nodes_.size(); n++) {
      const Scenario::Node& node = scenario_.nodes[n];
      auto policy = future_ ? std::make_unique<Belady>(*future_, tables_[n])
                            : makePolicy(node.cache.policy, tables_[n].keyCount());
      nodes_[n] = std::make_unique<SimulatedNode>(tables_[n], node.cache, std::move(policy), node.timing, 0);
      if (node.filled) nodes_[n]->fill();
    }
    guesser_.emplace(sharded_, makeReplayedPredictor(scenario_.predictor, cursor_),
                     scenario_.nodes[0].cache.prefetchWidth);
  }

  void step(size_t prompt, size_t first, size_t end) {
    SimulatedNode& local = *nodes_[0];
    double startMs = local.nowMs();
    for (auto& node : nodes_) node->schedule().advance(phase_ == Phase::Decode);
    for (size_t layer = 0; layer < trace_.layers; layer++) {
      const Scenario::Block& block = scenario_.blocks[layer];
      moveTo(block.host, end - first);
      nodes_[host_]->work(std::max(block.denseMs, block.denseRowMs * double(end - first)));
      pairs_.clear();
      for (size_t token = first; token < end; token++) {
        if (future_) future_->pass(prompt, token, layer);
        for (uint16_t expert : trace_.computed(*cursor_.prompt, token, layer)) {
          pairs_.push_back({uint32_t(token - first), expert, 0});
        }
      }
      if (!block.owners.empty() && !pairs_.empty()) serve(int(layer), guess(int(layer), first));
    }
    moveTo(0, end - first);
    local.work(scenario_.stepMs);
    tally_->tokens += double(end - first), tally_->ms += local.nowMs() - startMs;
    for (size_t n = 0; n < nodes_.size(); n++) moveInto(tally_->nodes[n], nodes_[n]->schedule().counters());
  }

  /// Takes the rows to the next stage, by way of the coordinator.
  void moveTo(int host, size_t rows) {
    if (host == host_) return;
    double bytes = double(rows) * scenario_.stageRowBytes, ms = 0;
    for (int worker : {host_, host}) {
      if (worker == 0) continue;
      ms += scenario_.nodes[worker].callMs / 2 + bytes * scenario_.nodes[worker].linkMsPerByte;
      tally_->wireBytes += bytes;
    }
    tally_->networkMs += ms, tally_->roundTrips += host > 0;
    nodes_[host]->idleUntil(nodes_[std::exchange(host_, host)]->nowMs() + ms);
  }

  Hints guess(int layer, size_t firstToken) {
    if (scenario_.predictor.kind == "none") return {};
    // Of a prompt, a predictor sees only the last token.
    cursor_.token = firstToken + pairs_.back().row;
    guesser_->useProbs(trace_.row(*cursor_.prompt, cursor_.prompt->probs, cursor_.token, layer));
    bool wanted = std::ranges::any_of(nodes_, [](auto& node) { return node->schedule().wantsHints(); });
    Hints hints = guesser_->observe(layer, phase_, nullptr, 0, std::span(pairs_).last(trace_.k), wanted);
    if (scenario_.blocks[hints.layer].host != host_) hints.experts.clear();
    hints.costMs = hints.experts.empty() ? 0 : scenario_.guessMs;
    nodes_[host_]->work(hints.costMs);
    return hints;
  }

  /// What `Dispatcher::serve` does: it calls all the workers, computes its own part, and waits for the rest.
  void serve(int layer, const Hints& hints) {
    SimulatedNode& local = *nodes_[0];
    if (nodes_.size() == 1 || host_ > 0) return nodes_[host_]->run(layer, phase_, pairs_, hints);
    for (Work& work : work_) work.pairs.clear(), work.hints = {hints.layer, {}, hints.costMs};
    for (const Pair& pair : pairs_) work_[scenario_.blocks[layer].owners[pair.expert]].pairs.push_back(pair);
    for (uint32_t expert : hints.experts) {
      int owner = scenario_.blocks[hints.layer].owners[expert];
      if (nodes_[owner]->schedule().wantsHints()) work_[owner].hints.experts.push_back(expert);
    }
    auto hasWork = [&](size_t n) { return !work_[n].pairs.empty() || !work_[n].hints.experts.empty(); };
    answers_.clear();
    double linkFreeMs = local.nowMs();
    for (size_t n = 1; n < nodes_.size(); n++) {
      if (hasWork(n)) call(n, layer, linkFreeMs);
    }
    if (hasWork(0)) local.run(layer, phase_, work_[0].pairs, work_[0].hints);

    // Answers share the coordinator's one link too.
    std::ranges::sort(answers_, {}, &Answer::readyMs);
    double lastMs = 0;
    for (const Answer& answer : answers_) lastMs = std::max(lastMs, answer.readyMs) + answer.wireMs;
    tally_->networkMs += std::max(0.0, lastMs - local.nowMs());
    tally_->roundTrips += !answers_.empty();
    local.idleUntil(lastMs);
  }

  void call(size_t n, int layer, double& linkFreeMs) {
    const Scenario::Node& worker = scenario_.nodes[n];
    const std::vector<Pair>& pairs = work_[n].pairs;
    double rows = 0;
    for (size_t p = 0; p < pairs.size(); p++) rows += p == 0 || pairs[p].row != pairs[p - 1].row;
    double sentBytes = rows * scenario_.rowBytes;
    double answerBytes = rows * scenario_.answerRowBytes + double(pairs.size()) * scenario_.answerPairBytes;
    linkFreeMs += sentBytes * worker.linkMsPerByte;
    nodes_[n]->idleUntil(linkFreeMs + worker.callMs / 2);
    linkFreeMs += scenario_.sendMs;
    nodes_[n]->run(layer, phase_, pairs, work_[n].hints);
    if (!pairs.empty())
      answers_.push_back({nodes_[n]->nowMs() + worker.callMs / 2, answerBytes * worker.linkMsPerByte});
    tally_->wireBytes += sentBytes + answerBytes;
  }

  const Trace& trace_;
  const Scenario& scenario_;
  TraceCursor cursor_;
  LayerTable sharded_;
  std::optional<Future> future_;
  std::vector<LayerTable> tables_;
  std::vector<std::unique_ptr<SimulatedNode>> nodes_;
  std::optional<Guesser> guesser_;
  Phase phase_ = Phase::Decode;
  int host_ = 0;
  Tally* tally_ = nullptr;
  std::vector<Pair> pairs_;
  std::vector<Work> work_;
  std::vector<Answer> answers_;
};

}  // namespace

Tallies simulate(const Trace& trace, const Scenario& scenario) { return Simulation(trace, scenario).run(); }

}  // namespace titan
