#pragma once

#include <span>

#include "cache/arena.h"

namespace titan {

/// Contiguous rows of f32 in a GPU's memory.
struct GpuSpan {
  ggml_backend_buffer_t buffer = nullptr;
  void* data = nullptr;
  int64_t rows = 0;

  bool operator==(const GpuSpan&) const = default;
};

/// A whole block's rows where llama.cpp has them. Pair i has row i of `output`, and of `weights` unless that is empty.
struct GpuRows {
  GpuSpan input, weights, output;

  bool operator==(const GpuRows&) const = default;
};

/// One layer's work: pair i reads row `pairs[i].row` of `rows`, and its unweighted result goes to `results[i]`.
struct Batch {
  int layer;
  Phase phase;
  const float* rows;
  std::span<const Pair> pairs;
  std::span<float* const> results;
  /// If given, it takes the place of `rows` and `results`, and the results are weighted.
  const GpuRows* gpu = nullptr;
};

/// A resident expert, and the indexes of all its pairs in the batch. Those of a usual step stay together, because some
/// CPU kernels choose their method, and so their low bits, by an expert's number of rows.
struct Task {
  Arena::Place place;
  std::span<const int> pairs;
};

}  // namespace titan
