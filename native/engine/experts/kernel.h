#pragma once

#include <span>
#include <vector>

#include "backend/cpu-threads.h"
#include "cache/arena.h"
#include "ggml-cpp.h"

namespace titan {

/// One layer's work: pair i reads row `pairs[i].row` of `rows`, and its unweighted result goes to `results[i]`.
struct Batch {
  int layer;
  Phase phase;
  const float* rows;
  std::span<const Pair> pairs;
  std::span<float* const> results;
};

/// A resident expert, and the indexes of all its pairs in the batch. They stay together because some CPU kernels
/// choose their method, and so their low bits, by an expert's number of rows.
struct Task {
  Arena::Place place;
  std::span<const int> pairs;
};

/// Runs a layer's program on slots, with ggml's kernels for the device.
class Kernel {
 public:
  /// Falls back to the CPU if `preferred` lacks a kernel that one of the layers needs.
  Kernel(ggml_backend_dev_t preferred, const std::vector<Layer>& layers, const CpuThreads& threads);

  ggml_backend_dev_t device() const { return ggml_backend_get_device(backend_.get()); }

  /// Reorders `tasks`.
  void run(const Layer& layer, const Batch& batch, std::span<Task> tasks);

 private:
  /// The tasks of one bank within one graph.
  struct Segment {
    std::span<const Task> tasks;
    int pairCount = 0;
    ggml_tensor *input = nullptr, *slots = nullptr, *output = nullptr;
  };

  void reserve(const std::vector<Layer>& layers);
  void runGraph(const Layer& layer, const Batch& batch, std::vector<Segment>& segments);

  ggml_backend_ptr backend_;
  ggml_gallocr_ptr allocator_;
  std::vector<uint8_t> graphMemory_;
  std::vector<float> staging_;
  std::vector<int32_t> slotIds_;
};

}  // namespace titan
