#include "predict/lookahead.h"

#include <algorithm>
#include <cmath>

#include "base/align.h"
#include "disk/uncached.h"
#include "predict/ranking.h"

namespace titan {
namespace {

/// With these two, a row's dot product fits 32 bits.
constexpr float kRowRange = 1023;
constexpr size_t kMaxWidth = 16384;
constexpr int64_t kMaxRows = 4096;

/// A stage's routers are described by its coordinator. One that makes no sense costs only its guesses.
bool isReadable(const Part& shape) {
  int64_t block = ggml_blck_size(shape.type);
  return block > 0 && shape.columns >= 1 && size_t(shape.columns) <= kMaxWidth && shape.columns % block == 0 &&
         shape.rows >= 1 && shape.rows <= kMaxRows;
}

std::vector<float> readMatrix(const ModelFiles& files, const std::optional<StoredMatrix>& matrix) {
  if (!matrix || !isReadable(matrix->shape)) return {};
  const File& file = *files.at(matrix->extent.file);
  size_t lead = matrix->extent.offset % kUncachedAlignment, bytes = lead + matrix->shape.bytes();
  Pages stored(alignUp(bytes, kUncachedAlignment));
  iovec piece{stored.data(), stored.size()};
  ReadCall call;
  if (size_t got = file.read(call, matrix->extent.offset - lead, {&piece, 1}, bytes).bytes; got < bytes) {
    throw Error("data_loss", "could not read a router from ", file.path(), ": got ", got, " of ", bytes, " bytes");
  }
  std::vector<float> values(matrix->shape.columns * matrix->shape.rows);
  if (matrix->shape.type == GGML_TYPE_F32) {
    std::copy_n(reinterpret_cast<const float*>(stored.data() + lead), values.size(), values.begin());
  } else if (ggml_to_float_t toFloat = ggml_get_type_traits(matrix->shape.type)->to_float) {
    toFloat(stored.data() + lead, values.data(), int64_t(values.size()));
  }
  return values;
}

/// Rounds `values` to whole numbers within `range`, and returns what one unit stands for.
template <typename Integer>
float quantize(std::span<const float> values, float range, Integer* out) {
  float largest = 1e-30f;
  for (float value : values) largest = std::max(largest, std::abs(value));
  float scale = range / largest;
  for (float value : values) *out++ = std::isfinite(value) ? Integer(value * scale + std::copysign(0.5f, value)) : 0;
  return std::isfinite(largest) ? largest / range : 0;
}

}  // namespace

Lookahead::Lookahead(const ModelFiles& files, const std::map<int, StoredRouter>& routers, bool inverted)
    : inverted_(inverted) {
  for (const auto& [layer, stored] : routers) {
    size_t width = stored.weights.shape.columns, experts = stored.weights.shape.rows;
    if (!isReadable(stored.weights.shape)) continue;
    std::vector<float> weights = readMatrix(files, stored.weights);
    Router router{width,
                  std::vector<int8_t>(weights.size()),
                  {},
                  readMatrix(files, stored.bias),
                  readMatrix(files, stored.selectionBias)};
    for (size_t e = 0; e < experts; e++) {
      router.scales.push_back(quantize({&weights[e * width], width}, 127, &router.weights[e * width]));
    }
    router.bias.resize(experts);
    if (router.selectionBias.size() != experts) router.selectionBias.clear();
    routers_.emplace(layer, std::move(router));
  }
}

std::vector<uint32_t> Lookahead::guess(const Observation& seen, int layer, int count) {
  auto found = routers_.find(layer);
  if (found == routers_.end() || found->second.width != seen.row.size()) return {};
  const Router& router = found->second;
  row_.resize(router.width);
  float rowScale = quantize(seen.row, kRowRange, row_.data());

  std::vector<float> scores(router.scales.size());
  for (size_t e = 0; e < scores.size(); e++) {
    const int8_t* weights = &router.weights[e * router.width];
    int32_t dot = 0;
    for (size_t i = 0; i < router.width; i++) dot += int16_t{weights[i]} * row_[i];
    float score = float(dot) * rowScale * router.scales[e] + router.bias[e];
    // Models with a selection bias add it to a sigmoid of the logit.
    if (!router.selectionBias.empty()) score = 1 / (1 + std::exp(-score)) + router.selectionBias[e];
    scores[e] = std::isnan(score) ? 0 : inverted_ ? -score : score;
  }
  return highest(scores, count);
}

}  // namespace titan
