#include "routing/routing.h"

#include "block/program.h"

namespace titan {

RouterTap* Routing::tap() { return options_.bias > 0 || needsProbs() ? &tap_ : nullptr; }

Guesser& Routing::attach(ExpertNode& local, const ModelFiles& files, const std::map<int, StoredRouter>& routers,
                         int prefetchWidth) {
  local_ = &local;
  const LayerTable& table = local.table();
  const std::string& kind = options_.predictor.kind;
  std::unique_ptr<Predictor> predictor;
  if (prefetchWidth != 0) {
    predictor = kind == "lookahead" || kind == "inverse"
                    ? std::make_unique<Lookahead>(files, routers, kind == "inverse")
                    : makePredictor(options_.predictor);
  }
  guesser_ = std::make_unique<Guesser>(table, std::move(predictor), prefetchWidth);
  // To fetch the other guesses would be to read the very experts that the bias is there to avoid.
  if (options_.bias > 0) guesser_->limitRanks(bias_.kept(table.layers()[0].expertsUsed));
  if (options_.recordedGuesses > 0) {
    recorder_.emplace(table, std::make_unique<Lookahead>(files, routers, false), options_.recordedGuesses);
  }
  heldByWorkers_.resize(table.keyCount());
  tap_.wants = [this](int layer) { return (needsProbs() || biases()) && local_->table().has(layer); };
  tap_.onRanking = [this](const RouterTap::Ranking& ranking) {
    if (int(ranking.experts) != local_->table().at(ranking.layer).expertCount) return false;
    if (needsProbs()) keepProbs(ranking);
    return biases() && bias(ranking);
  };
  return *guesser_;
}

void Routing::keepProbs(const RouterTap::Ranking& ranking) {
  probsLayer_ = ranking.layer;
  probs_.assign(ranking.logits.begin(), ranking.logits.end());
  for (size_t first = 0; first < probs_.size(); first += ranking.experts) {
    std::span<float> row(&probs_[first], ranking.experts);
    float top = std::ranges::max(row), total = 0;
    for (float& value : row) total += value = std::isfinite(top) ? std::exp(value - top) : 1;
    for (float& value : row) value /= total;
  }
}

bool Routing::bias(const RouterTap::Ranking& ranking) {
  const auto& [layer, experts, logits, order] = ranking;
  std::vector<bool> resident = local_->residency(layer);
  ExpertKey firstKey = local_->table().key(layer, 0);
  for (size_t e = 0; e < experts; e++) resident[e] = resident[e] || heldByWorkers_[firstKey + e];
  size_t k = local_->table().at(layer).expertsUsed;
  bool changed = false;
  for (size_t first = 0; first < order.size(); first += experts) {
    changed |= bias_.apply(layer, logits.subspan(first, experts), order.subspan(first, experts), k, resident);
  }
  return changed;
}

void Routing::see(Block& block) {
  if (!needsProbs()) return;
  const Layer& layer = local_->table().at(block.layer);
  bool fresh = std::exchange(probsLayer_, -1) == block.layer &&
               probs_.size() == block.pairs.size() / layer.expertsUsed * layer.expertCount;
  std::span<const float> probs(probs_.data(), fresh ? probs_.size() : 0);
  guesser_->useProbs(probs);
  if (recorder_) recorder_->record(block, rowWidth(layer), probs);
}

void Routing::useRemoteResidency(const std::vector<uint32_t>& ids) {
  heldByWorkers_.assign(heldByWorkers_.size(), false);
  for (uint32_t id : ids) {
    if (ExpertKey key = local_->table().keyOfPublicId(id); key >= 0) heldByWorkers_[key] = true;
  }
}

std::vector<RouteRecorder::Rows> Routing::takeRecorded() {
  if (!recorder_) throw Error("internal", "this model was not loaded for tracing");
  return recorder_->take();
}

}  // namespace titan
