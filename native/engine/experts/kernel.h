#pragma once

#include <span>
#include <vector>

#include "backend/cpu-threads.h"
#include "backend/host-buffer.h"
#include "experts/expert-graph.h"

namespace titan {

/// Runs a layer's program on slots, with ggml's kernels for the device.
class Kernel {
 public:
  /// Falls back to the CPU if `preferred` lacks a kernel that one of the layers needs.
  /// With `tiled`, a CPU may multiply an expert's rows in tiles, which can change low bits.
  /// With `gpuRows`, batches may come with their rows on the GPU, which then gets scratch memory for larger graphs.
  Kernel(ggml_backend_dev_t preferred, const std::vector<Layer>& layers, const CpuThreads& threads, bool tiled,
         bool gpuRows = false);

  ggml_backend_dev_t device() const { return ggml_backend_get_device(backend_.get()); }

  /// When it returns, the device has finished with the tasks' slots.
  void run(const Layer& layer, const Batch& batch, std::span<const Task> tasks);
  /// Call it when a bank is freed.
  void forgetBanks() { graphs_.clear(); }

 private:
  void runGraph(const Layer& layer, const Batch& batch, std::span<const Task> tasks);
  /// Sets `shape_`, `order_` and `slots_`.
  void describe(const Layer& layer, const Batch& batch, std::span<const Task> tasks);
  bool describeInPlace(const Batch& batch, std::span<const Task> tasks);
  /// The tasks are all of one bank.
  void addSegment(const Batch& batch, std::span<const Task> tasks);
  void sendIndexes(const ExpertGraph& graph, const Batch& batch);
  void upload(ggml_tensor* tensor, const void* data);
  void download(const ggml_tensor* tensor, void* data);

  ggml_backend_ptr backend_;
  GraphCache graphs_;
  HostBuffer indexes_, inputs_, outputs_;
  /// The most pairs of a graph whose rows are on the GPU.
  int gpuPairs_;
  std::vector<Task> sorted_;
  GraphShape shape_;
  /// For each pair of the graph, its place in the batch and its slot.
  std::vector<int32_t> order_, slots_;
};

}  // namespace titan
