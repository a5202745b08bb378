#include "model/weight-memory.h"

#include <set>

#include "base/pages.h"
#include "model/absent-buffer.h"

namespace titan {
namespace {

thread_local bool wantsHugePages = false;

ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t bytes);

/// llama.cpp has no hook between allocating weights and filling them, so the CPU's allocator is wrapped as the addon
/// loads. Repacked weights come from it too.
const auto plainAllocate = std::exchange(ggml_backend_cpu_buffer_type()->iface.alloc_buffer, allocate);

ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t bytes) {
  ggml_backend_buffer_t buffer = plainAllocate(type, bytes);
  if (buffer && wantsHugePages) askForHugePages(ggml_backend_buffer_get_base(buffer), bytes);
  return buffer;
}

}  // namespace

HugeBuffers::HugeBuffers(bool wanted) { wantsHugePages = wanted; }
HugeBuffers::~HugeBuffers() { wantsHugePages = false; }

void settleWeights(const llama_model* model, const ggml_tensor* mapped) {
  std::set<ggml_backend_buffer_t> buffers;
  for (const auto& [name, tensor] : llama_internal_get_tensor_map(model)) {
    if (tensor != mapped && tensor->buffer && tensor->name[0] != kSkipMark) buffers.insert(tensor->buffer);
  }
  for (ggml_backend_buffer_t buffer : buffers) {
    settleInMemory(ggml_backend_buffer_get_base(buffer), ggml_backend_buffer_get_size(buffer));
  }
}

}  // namespace titan
