#pragma once

#include <ggml.h>

#include <cstdint>
#include <span>

namespace titan {

/// Whole rows of one matrix of a GGUF, and the type that they are to get.
struct Requantization {
  int64_t columns = 0;
  ggml_type from = GGML_TYPE_F32;
  ggml_type to = GGML_TYPE_F32;
  std::span<const uint8_t> values;
  /// How much an error in each column matters. Empty where all matter alike.
  std::span<const float> importance;
  int threads = 1;
};

/// The size of the result. Throws on whatever would make ggml abort.
size_t requantizedBytes(const Requantization& job);

/// `out` has `requantizedBytes` bytes. Throws on a weight that is not finite or too large for the type.
void requantize(const Requantization& job, std::span<uint8_t> out);

}  // namespace titan
