#include "convert.h"

#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "base/error.h"

namespace titan {
namespace {

constexpr int kBlock = 32;  // weights in a block of Q4_1 or Q5_1
constexpr float kLargestHalf = 65504;

bool isFloat(ggml_type type) { return type == GGML_TYPE_F32 || type == GGML_TYPE_F16 || type == GGML_TYPE_BF16; }

size_t storedRowBytes(const StoredRows& rows) {
  return rows.bits ? rows.columns * rows.bits / 8 : rows.columns * ggml_type_size(rows.floatType);
}

/// Fills `out` with the `index`th run of that many floats.
void readFloats(ggml_type type, std::span<const uint8_t> from, size_t index, std::vector<float>& out) {
  const uint8_t* start = from.data() + index * out.size() * ggml_type_size(type);
  if (type == GGML_TYPE_F32) {
    std::memcpy(out.data(), start, out.size() * sizeof(float));
  } else {
    ggml_get_type_traits(type)->to_float(start, out.data(), out.size());
  }
}

/// Eight codes fill a whole number of bytes, whatever their width.
void unpackCodes(const uint8_t* packed, int bits, std::vector<uint8_t>& codes) {
  for (size_t i = 0; i < codes.size(); i += 8, packed += bits) {
    uint64_t word = 0;
    for (int byte = 0; byte < bits; byte++) word |= uint64_t(packed[byte]) << (8 * byte);
    for (int j = 0; j < 8; j++) codes[i + j] = (word >> (j * bits)) & ((1u << bits) - 1);
  }
}

/// A block is its scale, its bias, for Q5_1 the fifth bits, then codes j and j + 16 in byte j.
uint8_t* writeBlock(const uint8_t* codes, float scale, float bias, ggml_type type, uint8_t* out) {
  const ggml_fp16_t head[] = {ggml_fp32_to_fp16(scale), ggml_fp32_to_fp16(bias)};
  std::memcpy(out, head, sizeof head);
  out += sizeof head;
  if (type == GGML_TYPE_Q5_1) {
    uint32_t fifthBits = 0;
    for (int j = 0; j < kBlock; j++) fifthBits |= uint32_t(codes[j] >> 4) << j;
    std::memcpy(out, &fifthBits, sizeof fifthBits);
    out += sizeof fifthBits;
  }
  for (int j = 0; j < kBlock / 2; j++) *out++ = (codes[j] & 15) | (codes[j + kBlock / 2] & 15) << 4;
  return out;
}

}  // namespace

void checkRange(std::span<const float> values, ggml_type type) {
  // Every quantised type keeps its scales as f16.
  const float limit =
      type == GGML_TYPE_F32 || type == GGML_TYPE_BF16 ? std::numeric_limits<float>::max() : kLargestHalf;
  for (float value : values) {
    if (!(std::fabs(value) <= limit)) throw Error("data_loss", ggml_type_name(type), " cannot hold the value ", value);
  }
}

size_t convertedBytes(const StoredRows& rows, ggml_type type) {
  const bool known = type >= 0 && type < GGML_TYPE_COUNT && ggml_blck_size(type) > 0;
  const bool writable =
      known && (isFloat(type) || (ggml_get_type_traits(type)->from_float_ref && ggml_get_type_traits(type)->to_float &&
                                  !ggml_quantize_requires_imatrix(type)));
  if (!writable) throw Error("unsupported", "cannot convert weights to ggml type ", int(type));
  bool valid = isFloat(rows.floatType) && rows.columns > 0 && rows.columns % ggml_blck_size(type) == 0;
  if (valid && rows.bits) {
    valid = rows.bits >= 2 && rows.bits <= 8 && rows.groupSize > 0 && rows.groupSize % kBlock == 0 &&
            rows.columns % rows.groupSize == 0;
  }
  valid = valid && rows.values.size() % storedRowBytes(rows) == 0;
  const size_t count = valid ? rows.values.size() / storedRowBytes(rows) : 0;
  if (valid && rows.bits) {
    const size_t bytes = count * (rows.columns / rows.groupSize) * ggml_type_size(rows.floatType);
    valid = rows.scales.size() == bytes && rows.biases.size() == bytes;
  }
  if (!valid)
    throw Error("invalid_input", "the weights are not whole rows of ", rows.columns, " ", ggml_type_name(type));
  return count * ggml_row_size(type, rows.columns);
}

void convertRows(const StoredRows& rows, ggml_type type, std::span<uint8_t> out) {
  const size_t outRowBytes = ggml_row_size(type, rows.columns);
  const bool keepsCodes =
      rows.bits && ((type == GGML_TYPE_Q4_1 && rows.bits <= 4) || (type == GGML_TYPE_Q5_1 && rows.bits <= 5));
  std::vector<float> weights(rows.columns), scales(rows.bits ? rows.columns / rows.groupSize : 0), biases(scales);
  std::vector<uint8_t> codes(rows.columns);
  for (size_t row = 0; row < out.size() / outRowBytes; row++) {
    uint8_t* to = out.data() + row * outRowBytes;
    if (rows.bits) {
      unpackCodes(rows.values.data() + row * storedRowBytes(rows), rows.bits, codes);
      readFloats(rows.floatType, rows.scales, row, scales);
      readFloats(rows.floatType, rows.biases, row, biases);
      checkRange(scales, type);
      checkRange(biases, type);
      for (int64_t first = 0; first < rows.columns; first += kBlock) {
        const float scale = scales[first / rows.groupSize], bias = biases[first / rows.groupSize];
        if (keepsCodes) {
          to = writeBlock(&codes[first], scale, bias, type, to);
        } else {
          for (int64_t i = first; i < first + kBlock; i++) weights[i] = codes[i] * scale + bias;
        }
      }
      if (keepsCodes) continue;
    } else {
      readFloats(rows.floatType, rows.values, row, weights);
    }
    checkRange(weights, type);
    ggml_quantize_chunk(type, weights.data(), to, 0, 1, rows.columns, nullptr);
  }
}

}  // namespace titan
