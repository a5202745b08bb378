#include "chat/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "backend/ggml-log.h"
#include "base/error.h"

namespace titan {
namespace {

/// Dividing logits by less would overflow them. The choice is greedy by then anyway.
constexpr float kMinTemperature = 1e-3f;

void limitThinking(const llama_vocab* vocabulary, const Constraint& given, common_params_sampling& params) {
  auto tokenize = [&](const std::string& text) { return common_tokenize(vocabulary, text, false, true); };
  params.generation_prompt = given.opening;
  if (given.thinkingStart.empty() || given.thinkingEnds.empty()) return;
  params.reasoning_budget_tokens = given.thinkingBudget;
  params.reasoning_budget_start = tokenize(given.thinkingStart);
  for (const std::string& end : given.thinkingEnds) params.reasoning_budget_end.push_back(tokenize(end));
  params.reasoning_budget_forced = params.reasoning_budget_end[0];
}

std::vector<TokenOdds> oddsOf(std::span<const float> logits, llama_token chosen, int count) {
  float largest = std::ranges::max(logits);
  double sum = 0;
  for (float logit : logits) sum += std::exp(logit - largest);
  auto odds = [&](llama_token token) { return TokenOdds{token, float(logits[token] - largest - std::log(sum))}; };

  std::vector<llama_token> tokens(count > 0 ? logits.size() : 0);
  std::iota(tokens.begin(), tokens.end(), 0);
  auto last = tokens.begin() + std::min(size_t(count), tokens.size());
  std::partial_sort(tokens.begin(), last, tokens.end(), [&](auto a, auto b) { return logits[a] > logits[b]; });
  std::vector<TokenOdds> result{odds(chosen)};
  std::transform(tokens.begin(), last, std::back_inserter(result), odds);
  return result;
}

}  // namespace

Sampler::Sampler(const llama_model* model, SamplerOptions options, const std::vector<llama_token>& history)
    : vocabularySize_(llama_vocab_n_tokens(llama_model_get_vocab(model))), logprobs_(options.logprobs) {
  for (auto [token, bias] : options.params.logit_bias) {
    if (token < 0 || token >= vocabularySize_) throw Error("invalid_input", "there is no token ", token, " to bias");
  }
  if (options.params.temp < kMinTemperature) options.params.temp = 0;
  limitThinking(llama_model_get_vocab(model), options.constraint, options.params);
  if (!options.constraint.grammar.empty()) grammar_.emplace(llama_model_get_vocab(model), options.constraint);
  std::string reason;
  try {
    chain_.reset(common_sampler_init(model, options.params));
  } catch (const std::exception& error) {
    reason = error.what();
  }
  std::string logged = takeGgmlErrors();
  if (!chain_) throw Error("invalid_input", "cannot sample like this: ", logged.empty() ? reason : logged);
  for (llama_token token : history) common_sampler_accept(chain_.get(), token, false);
}

llama_token Sampler::choose(llama_context* context, int output) {
  llama_token token = common_sampler_sample(chain_.get(), context, output);
  if (grammar_ && !grammar_->allows(token)) {
    // The chain reads its logits from the context, so they are masked there and then put back.
    std::span logits(llama_get_logits_ith(context, output), size_t(vocabularySize_));
    std::vector<float> given(logits.begin(), logits.end());
    grammar_->mask(logits);
    token = common_sampler_sample(chain_.get(), context, output);
    std::ranges::copy(given, logits.begin());
    if (!grammar_->allows(token)) throw Error("invalid_input", "the grammar allows no token here");
  }
  if (grammar_) grammar_->accept(token);
  common_sampler_accept(chain_.get(), token, true);
  return token;
}

Sampled Sampler::sample(llama_context* context, int output) try {
  Sampled sampled{choose(context, output)};
  if (logprobs_ >= 0) {
    sampled.odds = oddsOf({llama_get_logits_ith(context, output), size_t(vocabularySize_)}, sampled.token, logprobs_);
  }
  return sampled;
} catch (const std::exception& error) {
  takeGgmlErrors();
  return {.failure = error.what()};
}

}  // namespace titan
