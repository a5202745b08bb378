#pragma once

#include <string>
#include <vector>

#include "ggml.h"

namespace titan {

struct Cuts {
  /// The blocks before which a stage may end. `blockCount` itself is the cut before the head.
  std::vector<int> allowed;
  /// Why the first of the others is not allowed.
  std::string refusal;
  /// The last block that reads the tokens' embeddings, rather than only what earlier blocks made of them.
  int lastEmbeddingReader = 0;
};

/// A cut is sound if only activations cross it, and each of them has a name of its own.
Cuts findCuts(ggml_cgraph* graph, int blockCount);

}  // namespace titan
