#include "simulate/fit.h"

#include <random>

#include "predict/linear.h"

namespace titan {
namespace {

/// The overall shares count as this many examples.
constexpr float kPriorExamples = 4;

constexpr size_t kBatch = 32, kEpochs = 12, kMinSteps = 200, kMaxSteps = 1200;
/// Enough for `kMaxSteps`. More are thinned evenly, which bounds the memory.
constexpr size_t kMaxExamples = kBatch * kMaxSteps;
/// The penalty is against the loss of all examples together, so it matters only where they are few.
constexpr float kLearningRate = 0.03f, kPenalty = 8;

struct Example {
  std::span<const uint16_t> before, after;
  std::span<const float> probs;
};

std::vector<Example> examplesOf(const Trace& trace, size_t source, size_t target) {
  std::vector<Example> examples;
  for (const Trace::Prompt& prompt : trace.prompts) {
    for (size_t token = 0; token < prompt.tokens(); token++) {
      Example example{trace.chosen(prompt, token, source), trace.chosen(prompt, token, target),
                      trace.row(prompt, prompt.probs, token, source)};
      if (!example.before.empty() && !example.after.empty()) examples.push_back(example);
    }
  }
  return examples;
}

/// For each expert, the share of examples that go on to use it. It is never 0 or 1.
std::vector<float> sharesOf(const std::vector<Example>& examples, size_t experts) {
  std::vector<float> shares(experts, 0.5f);
  for (const Example& example : examples) {
    for (uint16_t expert : example.after) shares[expert]++;
  }
  for (float& share : shares) share = std::min(share / float(examples.size() + 1), 0.999f);
  return shares;
}

/// A row for each example: its log-probabilities with a mean of 0 and a spread of 1, and then a 1 for the bias.
struct Features {
  std::vector<float> rows, means, scales;

  Features(const std::vector<Example>& examples, size_t experts)
      : rows(examples.size() * (experts + 1), 1), means(experts), scales(experts) {
    for (size_t e = 0; e < experts; e++) {
      double sum = 0, squares = 0, count = double(examples.size());
      for (size_t i = 0; i < examples.size(); i++) {
        double value = rows[i * (experts + 1) + e] = logProbability(examples[i].probs[e]);
        sum += value, squares += value * value;
      }
      means[e] = float(sum / count);
      scales[e] = float(1 / std::sqrt(std::max(1e-4, squares / count - sum * sum / count / count)));
      for (size_t at = e; at < rows.size(); at += experts + 1) rows[at] = (rows[at] - means[e]) * scales[e];
    }
  }
};

/// Adds one example's gradient of the log loss.
void addGradient(std::span<const float> x, std::span<const uint16_t> truth, const std::vector<float>& weights,
                 std::vector<float>& errors, std::vector<float>& gradient) {
  size_t experts = errors.size();
  std::ranges::fill(errors, 0);
  for (size_t i = 0; i < x.size(); i++) {
    const float factor = x[i], *row = &weights[i * experts];
    for (size_t e = 0; e < experts; e++) errors[e] += factor * row[e];
  }
  for (float& error : errors) error = 1 / (1 + std::exp(-error));
  for (uint16_t expert : truth) errors[expert] -= 1;
  for (size_t i = 0; i < x.size(); i++) {
    float factor = x[i] / kBatch, *row = &gradient[i * experts];
    for (size_t e = 0; e < experts; e++) row[e] += factor * errors[e];
  }
}

}  // namespace

std::vector<float> fitTransitions(const Trace& trace, size_t source, size_t target) {
  size_t experts = trace.experts;
  std::vector<Example> examples = examplesOf(trace, source, target);
  std::vector<float> weights((experts + 1) * experts), uses(experts), shares = sharesOf(examples, experts);
  for (const Example& example : examples) {
    for (uint16_t before : example.before) {
      uses[before]++;
      for (uint16_t after : example.after) weights[before * experts + after]++;
    }
  }
  for (size_t at = 0; at < experts * experts; at++) {
    weights[at] = (weights[at] + kPriorExamples * shares[at % experts]) / (uses[at / experts] + kPriorExamples);
  }
  return weights;
}

std::vector<float> fitProbe(const Trace& trace, size_t source, size_t target) {
  size_t experts = trace.experts, biases = experts * experts;
  std::vector<Example> all = examplesOf(trace, source, target), examples;
  std::erase_if(all, [](const Example& example) { return example.probs.empty(); });
  for (size_t i = 0; i < all.size(); i += (all.size() + kMaxExamples - 1) / kMaxExamples) examples.push_back(all[i]);
  std::vector<float> weights(biases + experts), shares = sharesOf(examples, experts);
  for (size_t e = 0; e < experts; e++) weights[biases + e] = std::log(shares[e] / (1 - shares[e]));
  if (examples.empty()) return weights;

  // Adam, with a rate that falls to zero.
  Features features(examples, experts);
  std::vector<float> gradient(weights.size()), mean(weights.size()), square(weights.size()), errors(experts);
  std::mt19937 random(1);
  size_t steps = std::clamp(kEpochs * examples.size() / kBatch, kMinSteps, kMaxSteps);
  float penalty = kPenalty / float(examples.size());
  for (size_t step = 1; step <= steps; step++) {
    for (size_t at = 0; at < weights.size(); at++) gradient[at] = at < biases ? penalty * weights[at] : 0;
    for (size_t b = 0; b < kBatch; b++) {
      size_t i = random() % examples.size();
      addGradient({&features.rows[i * (experts + 1)], experts + 1}, examples[i].after, weights, errors, gradient);
    }
    float rate = kLearningRate * (1 - float(step - 1) / float(steps)) *
                 float(std::sqrt(1 - std::pow(0.99, step)) / (1 - std::pow(0.9, step)));
    for (size_t at = 0; at < weights.size(); at++) {
      mean[at] += 0.1f * (gradient[at] - mean[at]);
      square[at] += 0.01f * (gradient[at] * gradient[at] - square[at]);
      weights[at] -= rate * mean[at] / (std::sqrt(square[at]) + 1e-6f);
    }
  }

  // The predictor reads plain log-probabilities, so their scaling goes into the weights.
  for (size_t at = 0; at < biases; at++) {
    weights[at] *= features.scales[at / experts];
    weights[biases + at % experts] -= weights[at] * features.means[at / experts];
  }
  return weights;
}

}  // namespace titan
