#pragma once

#include <vector>

#include "backend/cpu-threads.h"
#include "ggml-backend-impl.h"
#include "llama.h"
#include "stage/boundary.h"

namespace titan {

/// The blocks from `first` up to `end`. The last stage also has the head.
struct StageRange {
  int first, end;
  /// The file's blocks, those that inference skips included.
  int storedBlocks;
  bool last;
};

/// Makes unmodified llama.cpp run one stage of a model.
///
/// The other stages' layers go to two devices, Earlier and Later, that store and compute nothing. What ggml's
/// scheduler copies from the one is then the stage's input, and what it copies to the other its output.
class StageDevices {
 public:
  /// The model must not outlive this object, nor this the threads.
  StageDevices(StageRange range, ggml_backend_dev_t real, const CpuThreads& threads);
  StageDevices(const StageDevices&) = delete;

  void configure(llama_model_params& params);
  /// After a step: takes a block's input rows towards the last stage, where they end up in `rows` for a draft head.
  void passInput(int block, float* rows, int64_t width, int64_t tokens);
  /// Call it between loading the model and making a context.
  void loaded() { loading_ = false; }

  /// Whether a tensor lies in another stage's layer, and so has no bytes.
  static bool isElsewhere(const ggml_tensor* tensor) {
    return tensor->buffer->buft->iface.alloc_buffer == allocateNothing;
  }

  Boundary boundary;

 private:
  enum class Zone { Input, Earlier, Here, Later };

  /// ggml's callbacks get `device`, and find the rest behind it.
  struct Device {
    ggml_backend_device device;
    ggml_backend_buffer_type memory;
    StageDevices* stage;
    Zone zone;
  };

  static Device& of(ggml_backend_dev_t device) { return *reinterpret_cast<Device*>(device); }
  static ggml_backend_buffer_t allocateNothing(ggml_backend_buffer_type_t type, size_t size);
  static ggml_backend_t startElsewhere(ggml_backend_dev_t device, const char*);
  void describeElsewhere(Device& self, Zone zone, const char* name);
  void describeHere();
  Zone zoneOf(const ggml_tensor* node) const;

  StageRange range_;
  ggml_backend_dev_t real_;
  const CpuThreads& threads_;
  bool loading_ = true;
  Device earlier_{}, here_{}, later_{};
  std::vector<ggml_backend_dev_t> devices_;
  std::vector<float> shares_;
};

}  // namespace titan
