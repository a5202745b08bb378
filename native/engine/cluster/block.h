#pragma once

#include <span>

#include "experts/batch.h"

namespace titan {

/// One layer's experts as llama.cpp asks for them.
class Block {
 public:
  int layer = 0;
  /// In the order of their rows. Their weights are there once `rows` has been called.
  std::span<const Pair> pairs;
  /// Whether the results are to be multiplied by the pairs' weights. The model then only ever adds them up.
  bool weighted = false;

  /// The input, in host memory.
  virtual const float* rows() = 0;
  /// A row for each pair, in host memory. Whoever asks for it must fill it all.
  virtual float* out() = 0;
  /// The same rows in that GPU's memory, or null if they are not there.
  virtual const GpuRows* rowsOn(ggml_backend_dev_t device) const = 0;

 protected:
  ~Block() = default;
};

}  // namespace titan
