#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "llama-io.h"
#include "llama-memory.h"

namespace titan {

/// Bytes of a sequence's state, by name. A tensor's name has its layer in it.
using StateParts = std::map<std::string, std::vector<uint8_t>>;

/// What llama.cpp would write to save a sequence: its small fields, and where its tensors' bytes lie. It copies none
/// of those, so it is cheap, and it holds only until the cache changes.
class Capture : llama_io_write_i {
 public:
  struct Tensor {
    ggml_tensor* tensor;
    std::string name;
    /// Offsets and sizes.
    std::vector<std::pair<size_t, size_t>> spans;
    /// How many fields came before it.
    size_t field;
    /// False in another stage's layer, where it has no bytes.
    bool isHere;
  };

  /// `partial` leaves out all that can be cut off by position: it is the recurrent and sliding-window state.
  Capture(llama_memory_i& memory, int sequence, bool partial);

  size_t fieldCount() const { return starts_.size() - 1; }
  std::span<const uint8_t> fields(size_t from, size_t to) const {
    return std::span(bytes_).subspan(starts_[from], starts_[to] - starts_[from]);
  }
  const std::vector<Tensor>& tensors() const { return tensors_; }

  /// Reuses the memory that `bytes` has.
  static void copyOut(const Tensor& tensor, std::vector<uint8_t>& bytes);

 private:
  void write(const void* data, size_t size) override;
  void write_tensor(ggml_tensor* tensor, size_t offset, size_t size) override;
  size_t n_bytes() override { return bytes_.size(); }

  std::vector<uint8_t> bytes_;
  std::vector<size_t> starts_{0};
  std::vector<Tensor> tensors_;
  std::map<std::string, int> namesakes_;
};

/// Gives a sequence the state that `fields` describe. A tensor's bytes are the part named `prefix` and its name. With
/// `partial` none may be missing; otherwise those that are stay as they were, for the caller to fill.
void replay(llama_memory_i& memory, int sequence, bool partial, std::span<const uint8_t> fields,
            const StateParts& parts, const std::string& prefix);

}  // namespace titan
