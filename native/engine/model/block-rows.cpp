#include "model/block-rows.h"

namespace titan {
namespace {

bool isOnHost(const ggml_tensor* tensor) { return ggml_backend_buffer_is_host(tensor->buffer); }

template <typename Value>
const Value* element(const std::byte* data, const ggml_tensor* tensor, int64_t i0, int64_t i1, int64_t i2) {
  return reinterpret_cast<const Value*>(data + i0 * tensor->nb[0] + i1 * tensor->nb[1] + i2 * tensor->nb[2]);
}

std::optional<GpuRows> findGpuRows(const BlockGraph& graph) {
  auto usable = [](const ggml_tensor* tensor) {
    return !tensor || (!isOnHost(tensor) && ggml_is_contiguous(tensor) && tensor->view_offs == 0);
  };
  if (!usable(graph.input) || !usable(graph.weights) || !usable(graph.output)) return std::nullopt;
  auto span = [](const ggml_tensor* tensor) {
    return tensor ? GpuSpan{tensor->buffer, tensor->data, ggml_nrows(tensor)} : GpuSpan{};
  };
  return GpuRows{span(graph.input), span(graph.weights), span(graph.output)};
}

}  // namespace

const std::byte* BlockRows::read(const ggml_tensor* tensor, HostBuffer& buffer) {
  if (isOnHost(tensor)) return static_cast<const std::byte*>(tensor->data);
  std::byte* copy = buffer.room<std::byte>(ggml_nbytes(tensor));
  ggml_backend_tensor_get(tensor, copy, 0, ggml_nbytes(tensor));
  return copy;
}

void BlockRows::begin(int layerIndex, const BlockGraph& graph) {
  graph_ = graph, gpu_ = findGpuRows(graph), rows_ = out_ = nullptr;
  const int64_t rowsPerToken = graph.input->ne[1], k = graph.ids->ne[0];
  const std::byte* ids = read(graph.ids, input_);
  pairs_.clear();
  for (int64_t token = 0; token < graph.ids->ne[1]; token++) {
    for (int64_t j = 0; j < k; j++) {
      pairs_.push_back(
          {uint32_t(token * rowsPerToken + j % rowsPerToken), *element<uint32_t>(ids, graph.ids, j, token, 0), 1});
    }
  }
  layer = layerIndex, pairs = pairs_, weighted = graph.weights != nullptr;
}

const float* BlockRows::rows() {
  if (rows_) return rows_;
  const ggml_tensor *input = graph_.input, *weights = graph_.weights;
  if (weights) {
    const std::byte* data = read(weights, input_);
    const int64_t k = weights->ne[1];
    for (int64_t p = 0; p < int64_t(pairs_.size()); p++)
      pairs_[p].weight = *element<float>(data, weights, 0, p % k, p / k);
  }
  const std::byte* data = read(input, input_);
  if (ggml_is_contiguous(input)) return rows_ = reinterpret_cast<const float*>(data);
  gathered_.clear();
  for (int64_t r = 0; r < ggml_nrows(input); r++) {
    const float* row = element<float>(data, input, 0, r % input->ne[1], r / input->ne[1]);
    gathered_.insert(gathered_.end(), row, row + input->ne[0]);
  }
  return rows_ = gathered_.data();
}

float* BlockRows::out() {
  ggml_tensor* output = graph_.output;
  if (!out_) out_ = isOnHost(output) ? static_cast<float*>(output->data) : output_.room<float>(ggml_nelements(output));
  return out_;
}

const GpuRows* BlockRows::rowsOn(ggml_backend_dev_t device) const {
  return gpu_ && device == device_ ? &*gpu_ : nullptr;
}

void BlockRows::end() {
  if (out_ && !isOnHost(graph_.output)) ggml_backend_tensor_set(graph_.output, out_, 0, ggml_nbytes(graph_.output));
}

}  // namespace titan
