#pragma once

#include "ggml.h"

namespace titan {

/// For a step of few tokens, ggml's CPU attention takes one head and one position at a time, and waits for memory at
/// each. While this object lives, a graph's attention nodes take blocks of positions across heads instead. That changes
/// low bits. It is written for AVX2, so on other processors the graph stays as it is.
class BlockedAttention {
 public:
  explicit BlockedAttention(ggml_cgraph* graph);
  BlockedAttention(const BlockedAttention&) = delete;
  ~BlockedAttention();

 private:
  [[maybe_unused]] ggml_cgraph* graph_;
};

}  // namespace titan
