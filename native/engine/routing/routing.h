#pragma once

#include <optional>

#include "experts/expert-node.h"
#include "predict/guesser.h"
#include "predict/lookahead.h"
#include "predict/predictor-spec.h"
#include "routing/route-bias.h"
#include "routing/route-recorder.h"
#include "routing/router-tap.h"

namespace titan {

struct RoutingOptions {
  /// Besides the kinds of `makePredictor`: lookahead and inverse.
  PredictorSpec predictor;
  float bias = 0;
  /// 0 for the default.
  size_t keep = 0;
  /// Above 0, routing is recorded, with this many of lookahead's guesses.
  size_t recordedGuesses = 0;
};

/// All that a session does with its routers: it guesses, biases and records. Only sharded layers take part.
class Routing {
 public:
  explicit Routing(RoutingOptions options) : options_(std::move(options)), bias_(options_.bias, options_.keep) {}

  /// Null where nothing needs the routers' scores, and then llama.cpp's graph runs untouched.
  RouterTap* tap();
  /// Makes the guesser. `local` must outlive this object's use.
  Guesser& attach(ExpertNode& local, const ModelFiles& files, const std::map<int, StoredRouter>& routers,
                  int prefetchWidth);

  void beginStep(Phase phase) { phase_ = phase; }
  /// Call it just before the dispatcher serves the block.
  void see(Block& block);
  /// The experts that workers hold, by their public ids.
  void useRemoteResidency(const std::vector<uint32_t>& ids);

  /// Null until `attach`.
  Guesser* guesser() const { return guesser_.get(); }
  std::vector<RouteRecorder::Rows> takeRecorded();

 private:
  bool needsProbs() const { return options_.recordedGuesses > 0 || options_.predictor.needsProbs(); }
  bool biases() const { return options_.bias > 0 && phase_ == Phase::Decode; }
  void keepProbs(const RouterTap::Ranking& ranking);
  bool bias(const RouterTap::Ranking& ranking);

  RoutingOptions options_;
  RouterTap tap_;
  RouteBias bias_;
  ExpertNode* local_ = nullptr;
  std::unique_ptr<Guesser> guesser_;
  std::optional<RouteRecorder> recorder_;
  Phase phase_ = Phase::Prefill;
  /// By key.
  std::vector<bool> heldByWorkers_;
  int probsLayer_ = -1;
  std::vector<float> probs_;
};

}  // namespace titan
