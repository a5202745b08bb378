#pragma once

#include <exception>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "ggml-backend-impl.h"
#include "llama.h"
#include "model/block-rows.h"

namespace titan {

/// Takes the expert blocks of chosen layers out of unmodified llama.cpp.
///
/// Their tensors are given a buffer type that stores nothing and belongs to a ggml device of ours. ggml's scheduler
/// then hands that device one split for each block, which it turns into a `Block`.
class ExpertDevice {
 public:
  struct Tensor {
    int layer;
    /// Its place among the layer's parts.
    uint32_t part;
  };

  /// `real` is the device that runs the rest of the model.
  ExpertDevice(std::map<std::string, Tensor> tensors, ggml_backend_dev_t real);
  ExpertDevice(const ExpertDevice&) = delete;

  /// For `llama_model_params::tensor_buft_overrides`. The model must not outlive this object.
  const llama_model_tensor_buft_override* overrides() const { return overrides_; }
  bool owns(ggml_backend_buffer_type_t type) const { return type == &bufferType_; }

  /// While one of these lives, a context that this thread makes keeps its blocks' rows on the model's GPU.
  class Binding {
   public:
    explicit Binding(ExpertDevice* device) { bound_ = device; }
    ~Binding() { bound_ = nullptr; }
  };

  /// The layer's maths, as read off llama.cpp's graph when the context was made.
  /// Throws if it is not one block that Titan can reproduce.
  const Program& programOf(int layer) const;

  /// Whether a token's experts may be added up before they come back. A model may normalise each of them first.
  bool sumsRows() const { return sumsRows_; }

  /// Computes a block. What it throws fails the graph, and waits in `takeFailure`.
  std::function<void(Block&)> serve;
  std::exception_ptr takeFailure() { return std::exchange(failure_, nullptr); }
  /// Frees what a long step's rows took on the host.
  void releaseRows() { block_.release(); }

 private:
  static ggml_backend_dev_t registeredDevice();
  void describeGpuSide(ggml_backend_dev_t gpu);
  static ExpertDevice* ownerOf(ggml_cgraph* split, const Tensor** first);
  static void inspect(ggml_cgraph* split, ggml_backend_graph_optimize_params* params);
  static ggml_status compute(ggml_cgraph* split);
  const Tensor& describe(const ggml_tensor* weights) const;

  std::map<std::string, Tensor> tensors_;
  std::string pattern_;
  ggml_backend_buffer_type bufferType_{};
  llama_model_tensor_buft_override overrides_[2]{};
  std::map<int, Program> programs_;
  std::map<int, std::string> refusals_;
  bool sumsRows_ = true;
  std::exception_ptr failure_;
  BlockRows block_;
  /// On a GPU, what the scheduler sees in place of the registered device, and that device's memory.
  ggml_backend_device gpuSide_{};
  ggml_backend_buffer_type gpuMemory_{};
  static thread_local ExpertDevice* bound_;
};

}  // namespace titan
