#pragma once

#include <cstdint>

#include "ggml.h"

namespace titan {

/// Where a tensor stands in llama.cpp's graph. Every stage builds the whole graph, and finds the same places.
struct GraphPlace {
  /// What depends only on the tokens and their positions. Each stage computes that for itself.
  static constexpr int kInput = -1;
  /// What needs the output head's weights.
  static constexpr int kHead = 8192;

  /// The last block whose weights, cache or name the tensor depends on, or one of the two above.
  int level;
  /// Names the tensor to other stages. It does not depend on the kernels that a back end has.
  uint64_t key;
};

/// Call it only once the graph is whole: it remembers its answers, and llama.cpp names tensors as it goes.
GraphPlace placeOf(const ggml_tensor* tensor);

/// The block in a name such as "norm-12", or `kInput`.
int levelInName(const ggml_tensor* node);

/// Whether the operation only gives another shape to its source's memory.
bool isViewOp(const ggml_tensor* node);

}  // namespace titan
