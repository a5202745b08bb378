#include "state/capture.h"

#include <cstring>
#include <utility>

#include "base/error.h"
#include "stage/stage-devices.h"

namespace titan {
namespace {

llama_state_seq_flags flagsOf(bool partial) { return partial ? LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY : 0; }

/// A layer may have tensors of one name in several caches.
std::string nameOf(const ggml_tensor* tensor, std::map<std::string, int>& namesakes) {
  std::string name = (tensor->view_src ? tensor->view_src : tensor)->name;
  return name + "#" + std::to_string(namesakes[name]++);
}

struct Reader : llama_io_read_i {
  Reader(std::span<const uint8_t> fields, const StateParts& parts, const std::string& prefix, bool needsAll)
      : fields(fields), parts(parts), prefix(prefix), needsAll(needsAll) {}

  static const uint8_t* take(std::span<const uint8_t>& from, size_t size) {
    if (size > from.size()) throw Error("data_loss", "a saved state is too short");
    return std::exchange(from, from.subspan(size)).data();
  }

  void read(void* data, size_t size) override { memcpy(data, take(fields, size), size); }

  void read_tensor(ggml_tensor* tensor, size_t offset, size_t size) override {
    if (std::exchange(current, tensor) != tensor) {
      auto part = parts.find(prefix + nameOf(tensor, namesakes));
      skips = StageDevices::isElsewhere(tensor) || (part == parts.end() && !needsAll);
      left = part == parts.end() ? std::span<const uint8_t>() : part->second;
    }
    if (!skips) ggml_backend_tensor_set(tensor, take(left, size), offset, size);
  }

  size_t n_bytes() override { return 0; }

  std::span<const uint8_t> fields, left;
  const StateParts& parts;
  const std::string& prefix;
  bool needsAll, skips = false;
  const ggml_tensor* current = nullptr;
  std::map<std::string, int> namesakes;
};

}  // namespace

Capture::Capture(llama_memory_i& memory, int sequence, bool partial) {
  memory.state_write(*this, sequence, flagsOf(partial));
}

void Capture::write(const void* data, size_t size) {
  bytes_.insert(bytes_.end(), static_cast<const uint8_t*>(data), static_cast<const uint8_t*>(data) + size);
  starts_.push_back(bytes_.size());
}

void Capture::write_tensor(ggml_tensor* tensor, size_t offset, size_t size) {
  if (tensors_.empty() || tensors_.back().tensor != tensor) {
    tensors_.push_back({tensor, nameOf(tensor, namesakes_), {}, fieldCount(), !StageDevices::isElsewhere(tensor)});
  }
  tensors_.back().spans.emplace_back(offset, size);
}

void Capture::copyOut(const Tensor& tensor, std::vector<uint8_t>& bytes) {
  size_t filled = 0;
  for (auto [offset, size] : tensor.spans) filled += size;
  bytes.resize(std::exchange(filled, 0));
  for (auto [offset, size] : tensor.spans) {
    ggml_backend_tensor_get(tensor.tensor, bytes.data() + filled, offset, size);
    filled += size;
  }
}

void replay(llama_memory_i& memory, int sequence, bool partial, std::span<const uint8_t> fields,
            const StateParts& parts, const std::string& prefix) {
  Reader reader(fields, parts, prefix, partial);
  memory.state_read(reader, sequence, flagsOf(partial));
}

}  // namespace titan
