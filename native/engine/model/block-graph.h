#pragma once

#include <functional>

#include "block/layer.h"

namespace titan {

/// The name of the buffer type that holds absent expert tensors.
extern const char* const kAbsentBufferName;

bool isAbsentWeight(const ggml_tensor* tensor);

/// Whether the node is an absent tensor or is computed from one, up to and including the routing weights' product.
bool belongsToBlock(const ggml_tensor* node);

/// The ends of one expert block in llama.cpp's graph.
struct BlockGraph {
  /// [width, 1 or k, tokens] and [k, tokens].
  const ggml_tensor *input, *ids;
  /// [1, k, tokens], or null if the model weights the input instead, or the output later on.
  const ggml_tensor* weights;
  /// [width, k, tokens].
  ggml_tensor* output;

  /// Whether all that is left to do with a token's rows is to add them up.
  bool endsInSum() const { return weights || input->ne[1] == ids->ne[0]; }
};

/// Finds the ends in a split that `readProgram` accepts.
BlockGraph findBlock(ggml_cgraph* split);

/// Describes the split as a program. Throws, naming the obstacle, unless the split is exactly one whole block.
Program readProgram(ggml_cgraph* split, const std::function<uint32_t(const ggml_tensor*)>& partOf);

}  // namespace titan
