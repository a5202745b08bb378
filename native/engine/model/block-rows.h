#pragma once

#include <optional>
#include <vector>

#include "backend/host-buffer.h"
#include "cluster/block.h"
#include "model/block-graph.h"

namespace titan {

/// A block whose rows are llama.cpp's tensors. Those on a GPU are copied only if someone asks for them.
class BlockRows : public Block {
 public:
  explicit BlockRows(ggml_backend_dev_t device) : device_(device), input_(device), output_(device) {}

  void begin(int layerIndex, const BlockGraph& graph);
  /// Hands results that were written on the host to llama.cpp.
  void end();
  /// Frees the copies, between steps.
  void release() { input_.release(), output_.release(), gathered_ = std::vector<float>(); }

  const float* rows() override;
  float* out() override;
  const GpuRows* rowsOn(ggml_backend_dev_t device) const override;

 private:
  /// The tensor's bytes on the host: its own, or a copy in `buffer`.
  static const std::byte* read(const ggml_tensor* tensor, HostBuffer& buffer);

  ggml_backend_dev_t device_;
  HostBuffer input_, output_;
  BlockGraph graph_{};
  std::optional<GpuRows> gpu_;
  std::vector<Pair> pairs_;
  /// For an input with gaps between its rows.
  std::vector<float> gathered_;
  /// Null until they are asked for.
  const float* rows_ = nullptr;
  float* out_ = nullptr;
};

}  // namespace titan
