#include "cluster/row-codec.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

namespace titan {
namespace {

static_assert(std::endian::native == std::endian::little, "rows and pairs are sent as they lie in memory");

// Multiplying by these moves between the exponent ranges of f32 and f16, which leaves only a shift to do.
// Unlike a general conversion it has no branches, so it vectorises on any processor.
constexpr float kToHalfRange = 0x1p-112f, kFromHalfRange = 0x1p112f;
/// Rows are scaled to peak here. What would still be subnormal in f16, and slow, is under 4e-9 of the peak.
constexpr float kPeak = 0x1p14f, kSmallest = 0x1p-14f;

uint16_t toHalf(float value) {
  float magnitude = std::abs(value) < kSmallest ? 0 : std::abs(value);
  uint32_t bits = std::bit_cast<uint32_t>(magnitude * kToHalfRange);
  bits += 0xfff + (bits >> 13 & 1);  // to nearest, ties to even
  return uint16_t(bits >> 13 | (std::bit_cast<uint32_t>(value) >> 16 & 0x8000));
}

float fromHalf(uint16_t half) {
  return std::bit_cast<float>(uint32_t(half & 0x8000) << 16 | uint32_t(half & 0x7fff) << 13) * kFromHalfRange;
}

}  // namespace

size_t encodedRowBytes(Codec codec, size_t width) {
  return codec == Codec::Exact ? width * sizeof(float) : sizeof(float) + width * sizeof(uint16_t);
}

void encodeRow(Codec codec, const float* row, size_t width, uint8_t* out) {
  if (codec == Codec::Exact) return void(memcpy(out, row, width * sizeof(float)));
  // Compared as integers, a NaN is the largest. It then becomes the scale, and so spoils the row visibly.
  uint32_t largest = std::bit_cast<uint32_t>(1e-30f);
  for (size_t i = 0; i < width; i++) largest = std::max(largest, std::bit_cast<uint32_t>(row[i]) & 0x7fffffff);
  float scale = std::bit_cast<float>(largest) / kPeak, inverse = 1 / scale;
  memcpy(out, &scale, sizeof scale);
  for (size_t i = 0; i < width; i++) {
    uint16_t half = toHalf(row[i] * inverse);
    memcpy(out + sizeof scale + i * sizeof half, &half, sizeof half);
  }
}

void decodeRow(Codec codec, const uint8_t* encoded, size_t width, float* out) {
  if (codec == Codec::Exact) return void(memcpy(out, encoded, width * sizeof(float)));
  float scale;
  memcpy(&scale, encoded, sizeof scale);
  for (size_t i = 0; i < width; i++) {
    uint16_t half;
    memcpy(&half, encoded + sizeof scale + i * sizeof half, sizeof half);
    out[i] = fromHalf(half) * scale;
  }
}

}  // namespace titan
