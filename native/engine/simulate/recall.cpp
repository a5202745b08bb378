#include "simulate/recall.h"

#include "simulate/replayed-predictor.h"

namespace titan {

std::vector<GuessCount> countGuesses(const Trace& trace, const PredictorSpec& spec, const std::vector<int>& widths) {
  std::vector<GuessCount> counts(trace.groups * trace.layers * widths.size());
  TraceCursor cursor{trace};
  std::vector<Pair> pairs;
  auto judge = [&](const std::vector<uint32_t>& guesses, size_t layer) {
    std::span<const uint16_t> truth = trace.chosen(*cursor.prompt, cursor.token, layer);
    GuessCount* count = &counts[(cursor.prompt->group * trace.layers + layer) * widths.size()];
    for (size_t w = 0; w < widths.size() && !truth.empty(); w++) {
      std::span<const uint32_t> made(guesses.data(), std::min(guesses.size(), size_t(widths[w])));
      for (uint32_t expert : made) count[w].right += std::ranges::find(truth, expert) != truth.end();
      count[w].guessed += double(made.size()), count[w].used += double(truth.size());
    }
  };

  for (const Trace::Prompt& prompt : trace.prompts) {
    cursor.prompt = &prompt;
    std::unique_ptr<Predictor> predictor = makeReplayedPredictor(spec, cursor);
    for (size_t first = 0; predictor && first < prompt.tokens(); first = cursor.token + 1) {
      cursor.token = prompt.batchEnd(first) - 1;
      for (size_t layer = 0; layer < trace.layers; layer++) {
        pairs.clear();
        for (uint16_t expert : trace.chosen(prompt, cursor.token, layer)) pairs.push_back({0, expert, 0});
        Observation seen{int(layer), 0, {}, pairs, trace.row(prompt, prompt.probs, cursor.token, layer)};
        predictor->observe(seen);
        size_t ahead = layer + predictor->depth();
        if (cursor.token > first || ahead >= trace.layers) continue;
        judge(predictor->guess(seen, int(ahead), std::ranges::max(widths)), ahead);
      }
    }
  }
  return counts;
}

}  // namespace titan
