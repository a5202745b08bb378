#include "requantize.h"

#include <algorithm>
#include <cstring>
#include <future>
#include <vector>

#include "base/error.h"
#include "convert.h"

namespace titan {
namespace {

/// False for integers, and for the types that ggml has only for activations.
bool holdsWeights(ggml_type type, int64_t columns) {
  if (type < 0 || type >= GGML_TYPE_COUNT || ggml_blck_size(type) == 0) return false;
  return (type == GGML_TYPE_F32 || ggml_get_type_traits(type)->to_float) && columns % ggml_blck_size(type) == 0;
}

/// Every `stride`th row, from `first` on.
void requantizeRows(const Requantization& job, std::span<uint8_t> out, size_t first, size_t stride) {
  const size_t inBytes = ggml_row_size(job.from, job.columns), outBytes = ggml_row_size(job.to, job.columns);
  const float* importance = job.importance.empty() ? nullptr : job.importance.data();
  std::vector<float> weights(job.columns);
  for (size_t row = first; row < out.size() / outBytes; row += stride) {
    const uint8_t* stored = job.values.data() + row * inBytes;
    if (job.from == GGML_TYPE_F32) {
      std::memcpy(weights.data(), stored, inBytes);
    } else {
      ggml_get_type_traits(job.from)->to_float(stored, weights.data(), job.columns);
    }
    checkRange(weights, job.to);
    ggml_quantize_chunk(job.to, weights.data(), out.data() + row * outBytes, 0, 1, job.columns, importance);
  }
}

}  // namespace

size_t requantizedBytes(const Requantization& job) {
  if (job.columns <= 0 || !holdsWeights(job.from, job.columns) || !holdsWeights(job.to, job.columns) ||
      job.values.size() % ggml_row_size(job.from, job.columns) != 0) {
    throw Error("unsupported", "cannot convert rows of ", job.columns, " from ggml type ", int(job.from), " to ",
                int(job.to));
  }
  if (job.importance.empty() ? ggml_quantize_requires_imatrix(job.to) : job.importance.size() != size_t(job.columns)) {
    throw Error("invalid_input", ggml_type_name(job.to), " needs the importance of each of ", job.columns, " columns");
  }
  return job.values.size() / ggml_row_size(job.from, job.columns) * ggml_row_size(job.to, job.columns);
}

void requantize(const Requantization& job, std::span<uint8_t> out) {
  const size_t threads = std::max(1, job.threads);
  std::vector<std::future<void>> others;
  for (size_t first = 1; first < threads; first++) {
    others.push_back(std::async(std::launch::async, requantizeRows, job, out, first, threads));
  }
  requantizeRows(job, out, 0, threads);
  for (std::future<void>& other : others) other.get();
}

}  // namespace titan
