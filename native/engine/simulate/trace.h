#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "block/layer.h"

namespace titan {

/// Stands where a trace has no expert.
constexpr uint16_t kNoExpert = 0xffff;

/// Recorded routing, in memory that the caller keeps. Its layers are numbered from 0, without the dense ones.
struct Trace {
  /// The bits of a token's flags.
  static constexpr uint8_t kJoinsBatch = 1, kSkipsLastLayer = 2;

  struct Prompt {
    /// One for each token.
    std::span<const uint8_t> flags;
    /// By token and layer. The last two may be empty.
    std::span<const uint16_t> topk, guesses;
    std::span<const float> probs;
    /// Results are added up by group.
    size_t group;

    size_t tokens() const { return flags.size(); }
    /// The end of the batch that begins at `first`. A batch of one token is decoding.
    size_t batchEnd(size_t first) const {
      while (++first < tokens() && (flags[first] & kJoinsBatch)) {
      }
      return first;
    }
  };

  size_t layers, experts, k, groups;
  std::vector<Prompt> prompts;

  /// One token's entries for one layer, in any of a prompt's arrays.
  template <typename Value>
  std::span<const Value> row(const Prompt& prompt, std::span<const Value> array, size_t token, size_t layer) const {
    size_t length = array.size() / (prompt.tokens() * layers);
    return array.subspan((token * layers + layer) * length, length);
  }
  /// Empty where the token was not routed in that layer.
  std::span<const uint16_t> chosen(const Prompt& prompt, size_t token, size_t layer) const {
    std::span<const uint16_t> ids = prompt.topk.subspan((token * layers + layer) * k, k);
    return ids.first(ids[0] == kNoExpert ? 0 : k);
  }
  /// The same, but also empty where a run would not have needed the layer: the last one, for most of a prompt.
  std::span<const uint16_t> computed(const Prompt& prompt, size_t token, size_t layer) const {
    bool skipped = layer + 1 == layers && (prompt.flags[token] & kSkipsLastLayer);
    return skipped ? prompt.topk.first(0) : chosen(prompt, token, layer);
  }
};

}  // namespace titan
