#include "chat/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "backend/ggml-log.h"
#include "base/clock.h"
#include "base/error.h"

namespace titan {
namespace {

/// An ambiguous grammar's cost can double with each token, and the whole batch waits for it.
constexpr double kMaxGrammarMs = 5000;
/// Dividing logits by less would overflow them. The choice is greedy by then anyway.
constexpr float kMinTemperature = 1e-3f;

void constrain(const llama_vocab* vocabulary, const Constraint& given, common_params_sampling& params) {
  auto tokenize = [&](const std::string& text) { return common_tokenize(vocabulary, text, false, true); };
  if (given.grammar.starts_with("%llguidance")) throw Error("invalid_input", "a grammar must be written in GBNF");
  if (!given.grammar.empty()) {
    params.grammar = {given.grammarHasOpening ? COMMON_GRAMMAR_TYPE_TOOL_CALLS : COMMON_GRAMMAR_TYPE_USER,
                      given.grammar};
    params.grammar_lazy = !given.triggers.empty();
  }
  for (common_grammar_trigger trigger : given.triggers) {
    llama_tokens tokens = trigger.type == COMMON_GRAMMAR_TRIGGER_TYPE_WORD ? tokenize(trigger.value) : llama_tokens{};
    if (tokens.size() == 1) trigger.type = COMMON_GRAMMAR_TRIGGER_TYPE_TOKEN, trigger.token = tokens[0];
    params.grammar_triggers.push_back(trigger);
  }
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
    : vocabularySize_(llama_vocab_n_tokens(llama_model_get_vocab(model))),
      logprobs_(options.logprobs),
      constrained_(!options.constraint.grammar.empty()) {
  for (auto [token, bias] : options.params.logit_bias) {
    if (token < 0 || token >= vocabularySize_) throw Error("invalid_input", "there is no token ", token, " to bias");
  }
  if (options.params.temp < kMinTemperature) options.params.temp = 0;
  constrain(llama_model_get_vocab(model), options.constraint, options.params);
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
  double startMs = nowMs();
  llama_token token = common_sampler_sample(chain_.get(), context, output);
  if (constrained_) {
    // With every token ruled out llama.cpp still picks one, and aborts if that is the end token.
    const llama_token_data_array* candidates = common_sampler_get_candidates(chain_.get(), false);
    if (!std::isfinite(candidates->data[candidates->selected].logit))
      throw Error("invalid_input", "the grammar allows no token here");
  }
  common_sampler_accept(chain_.get(), token, true);
  if (constrained_ && nowMs() - startMs > kMaxGrammarMs)
    throw Error("invalid_input", "the grammar is too ambiguous to follow");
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
