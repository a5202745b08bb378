#include "simulate/belady.h"

namespace titan {

Future::Future(const Trace& trace) : trace_(trace), nextUses_(trace.prompts.size()) {
  for (const Trace::Prompt& prompt : trace.prompts) {
    for (size_t first = 0; first < prompt.tokens(); first = prompt.batchEnd(first)) batches_++;
  }
  next_.assign(trace.layers * trace.experts, batches_);
  uint32_t batch = batches_;
  for (size_t p = trace.prompts.size(); p-- > 0;) {
    const Trace::Prompt& prompt = trace.prompts[p];
    nextUses_[p].resize(prompt.topk.size());
    for (size_t end = prompt.tokens(), first; end > 0; end = first) {
      for (first = end - 1; first > 0 && (prompt.flags[first] & Trace::kJoinsBatch);) first--;
      auto forEachUse = [&](auto visit) {
        for (size_t token = first; token < end; token++) {
          for (size_t layer = 0; layer < trace.layers; layer++) {
            uint32_t* nextUse = &nextUses_[p][(token * trace.layers + layer) * trace.k];
            for (uint16_t expert : trace.computed(prompt, token, layer)) {
              visit(*nextUse++, next_[layer * trace.experts + expert]);
            }
          }
        }
      };
      batch--;
      forEachUse([](uint32_t& nextUse, uint32_t& later) { nextUse = later; });
      forEachUse([&](uint32_t&, uint32_t& later) { later = batch; });
    }
  }
}

void Future::pass(size_t prompt, size_t token, size_t layer) {
  const uint32_t* nextUse = &nextUses_[prompt][(token * trace_.layers + layer) * trace_.k];
  for (uint16_t expert : trace_.computed(trace_.prompts[prompt], token, layer)) {
    next_[layer * trace_.experts + expert] = *nextUse++;
  }
}

}  // namespace titan
