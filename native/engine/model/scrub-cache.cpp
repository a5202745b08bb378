#include "model/scrub-cache.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <vector>

#include "llama-io.h"
#include "llama-memory.h"

namespace titan {
namespace {

/// Saving its state is the one way in which every kind of llama.cpp's memory shows its tensors.
struct TensorFinder : llama_io_write_i {
  void write(const void*, size_t) override {}
  void write_tensor(ggml_tensor* tensor, size_t, size_t) override { tensors.insert(tensor); }
  size_t n_bytes() override { return 0; }

  std::set<ggml_tensor*> tensors;
};

template <typename Value>
void zeroWhere(ggml_tensor* tensor, bool (*isSpoilt)(Value)) {
  constexpr size_t kPieceBytes = 1 << 20;
  std::vector<Value> values;
  for (size_t at = 0; at < ggml_nbytes(tensor); at += kPieceBytes) {
    size_t bytes = std::min(kPieceBytes, ggml_nbytes(tensor) - at);
    values.resize(bytes / sizeof(Value));
    ggml_backend_tensor_get(tensor, values.data(), at, bytes);
    std::ranges::replace_if(values, isSpoilt, Value{});
    ggml_backend_tensor_set(tensor, values.data(), at, bytes);
  }
}

}  // namespace

void scrubCache(llama_context* context, ggml_backend_dev_t device) {
  llama_memory_t memory = llama_get_memory(context);
  bool isEmpty = true;
  for (uint32_t sequence = 0; sequence < llama_n_seq_max(context); sequence++) {
    isEmpty &= llama_memory_seq_pos_max(memory, llama_seq_id(sequence)) < 0;
  }
  // An empty one shows no tensors, and has nothing to lose.
  if (isEmpty) return llama_memory_clear(memory, true);
  TensorFinder finder;
  memory->state_write(finder);
  for (ggml_tensor* tensor : finder.tensors) {
    // The layers of other stages have no memory here.
    if (ggml_backend_buft_get_device(ggml_backend_buffer_get_type(tensor->buffer)) != device) continue;
    constexpr uint16_t kHalfExponent = 0x7c00;
    if (tensor->type == GGML_TYPE_F16) {
      zeroWhere<uint16_t>(tensor, [](uint16_t half) { return (half & kHalfExponent) == kHalfExponent; });
    }
    // A state may hold scores, among which minus infinity is a sound value.
    if (tensor->type == GGML_TYPE_F32) zeroWhere<float>(tensor, [](float value) { return !(value < INFINITY); });
  }
}

}  // namespace titan
