#pragma once

#include <ggml.h>

#include <cstdint>
#include <span>

namespace titan {

/// Whole rows of weights, as a checkpoint stores them.
struct StoredRows {
  int64_t columns = 0;
  /// f32, f16 or bf16: the type of `values`, or of `scales` and `biases` where there are any.
  ggml_type floatType = GGML_TYPE_F32;
  std::span<const uint8_t> values;
  /// MLX's affine form if above 0: `values` is a little-endian stream of codes of this many bits, and a weight is
  /// code * scale + bias, with a scale and a bias for each `groupSize` weights.
  int bits = 0;
  int64_t groupSize = 0;
  std::span<const uint8_t> scales;
  std::span<const uint8_t> biases;
};

/// Throws on a value that is not finite, or too large for the type.
void checkRange(std::span<const float> values, ggml_type type);

/// The size of the rows as `type`. Throws if the spans disagree with the shape, or if ggml cannot write the type.
size_t convertedBytes(const StoredRows& rows, ggml_type type);

/// Affine codes that fit Q4_1 or Q5_1 are moved into it unchanged; all else goes through ggml's quantiser.
/// `out` has `convertedBytes` bytes. Throws on a weight that is not finite or too large for the type.
void convertRows(const StoredRows& rows, ggml_type type, std::span<uint8_t> out);

}  // namespace titan
