#pragma once

#include <string>
#include <utility>
#include <vector>

#include "llama.h"

namespace titan {

/// While one lives, the CPU buffers that ggml allocates on this thread may ask for huge pages. A mapped file gets those
/// from the page cache. Weights that are read would be slower without them, and moving them later doubles a load.
class HugeBuffers {
 public:
  explicit HugeBuffers(bool wanted);
  ~HugeBuffers();
  HugeBuffers(const HugeBuffers&) = delete;
};

/// Locks the weights of a model that runs on the CPU, but for `mapped`, which may be null.
void settleWeights(const llama_model* model, const ggml_tensor* mapped);

}  // namespace titan

/// Exported by llama.cpp, but declared only in a private header.
const std::vector<std::pair<std::string, ggml_tensor*>>& llama_internal_get_tensor_map(const llama_model* model);
