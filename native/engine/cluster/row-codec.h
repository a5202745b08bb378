#pragma once

#include <cstddef>
#include <cstdint>

namespace titan {

/// Exact rows are f32. A fast row is an f32 scale and f16 values, so that nothing overflows.
enum class Codec { Exact, Fast };

size_t encodedRowBytes(Codec codec, size_t width);
void encodeRow(Codec codec, const float* row, size_t width, uint8_t* out);
void decodeRow(Codec codec, const uint8_t* encoded, size_t width, float* out);

}  // namespace titan
