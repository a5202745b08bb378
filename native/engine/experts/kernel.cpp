#include "experts/kernel.h"

#include <algorithm>
#include <cstring>

#include "backend/devices.h"
#include "backend/ggml-log.h"
#include "block/program.h"

namespace titan {
namespace {

/// Bounds scratch memory, and keeps a GPU's command buffers short enough for macOS not to kill them.
constexpr int kMaxGraphPairs = 512;
constexpr size_t kMaxSegments = 16;
constexpr size_t kMaxGraphTensors = kMaxSegments * (kMaxSteps * kMaxTensorsPerStep + 2);

size_t graphMemoryBytes() {
  return ggml_tensor_overhead() * kMaxGraphTensors + ggml_graph_overhead_custom(kMaxGraphTensors, false);
}

/// A layer's graph for this many pairs, on weights that have no memory.
ggml_tensor* sketch(ggml_context* ctx, const Layer& layer, int pairs) {
  std::vector<ggml_tensor*> parts;
  for (const Part& part : layer.parts) parts.push_back(ggml_new_tensor_3d(ctx, part.type, part.columns, part.rows, 2));
  return buildProgram(ctx, layer.program, parts, ggml_new_tensor_3d(ctx, GGML_TYPE_F32, rowWidth(layer), 1, pairs),
                      ggml_new_tensor_2d(ctx, GGML_TYPE_I32, 1, pairs));
}

/// Enough for every result of a full graph at once.
size_t scratchBytes(const Layer& layer) {
  ggml_context_ptr owner(ggml_init({graphMemoryBytes(), nullptr, true}));
  ggml_context* ctx = owner.get();
  sketch(ctx, layer, kMaxGraphPairs);
  size_t bytes = 0;
  for (ggml_tensor* node = ggml_get_first_tensor(ctx); node; node = ggml_get_next_tensor(ctx, node)) {
    if (node->ne[2] == kMaxGraphPairs && !node->view_src) bytes += ggml_nbytes(node);
  }
  return bytes;
}

bool canRun(ggml_backend_dev_t device, const Layer& layer) {
  ggml_context_ptr owner(ggml_init({graphMemoryBytes(), nullptr, true}));
  ggml_context* ctx = owner.get();
  sketch(ctx, layer, 2);
  for (ggml_tensor* node = ggml_get_first_tensor(ctx); node; node = ggml_get_next_tensor(ctx, node)) {
    if (!ggml_backend_dev_supports_op(device, node)) return false;
  }
  return true;
}

}  // namespace

Kernel::Kernel(ggml_backend_dev_t preferred, const std::vector<Layer>& layers, const CpuThreads& threads)
    : graphMemory_(graphMemoryBytes()) {
  bool capable = std::ranges::all_of(layers, [&](const Layer& layer) { return canRun(preferred, layer); });
  ggml_backend_dev_t device = capable ? preferred : findDevice("cpu");
  backend_.reset(ggml_backend_dev_init(device, nullptr));
  if (!backend_) throw Error("unavailable", ggml_backend_dev_name(device), " did not start: ", takeGgmlErrors());
  if (isCpu(device)) threads.attachTo(backend_.get());
  allocator_.reset(ggml_gallocr_new(ggml_backend_get_default_buffer_type(backend_.get())));
  if (!isCpu(device)) reserve(layers);
}

/// Growing a GPU's buffer is slow, and Mesa 22's lavapipe goes on using the one that was freed.
void Kernel::reserve(const std::vector<Layer>& layers) {
  size_t bytes = sizeof(float);
  for (const Layer& layer : layers) bytes = std::max(bytes, scratchBytes(layer));
  ggml_context_ptr owner(ggml_init({graphMemory_.size(), graphMemory_.data(), true}));
  ggml_cgraph* graph = ggml_new_graph_custom(owner.get(), 2, false);
  ggml_tensor* room = ggml_new_tensor_1d(owner.get(), GGML_TYPE_F32, int64_t(bytes / sizeof(float)));
  ggml_build_forward_expand(graph, ggml_sqr_inplace(owner.get(), room));
  if (!ggml_gallocr_reserve(allocator_.get(), graph)) {
    throw Error("resource_exhausted", "no memory to compute experts: ", takeGgmlErrors());
  }
}

void Kernel::run(const Layer& layer, const Batch& batch, std::span<Task> tasks) {
  std::ranges::sort(tasks, std::less<>(), [](const Task& task) { return task.place.bank; });
  std::vector<Segment> segments;
  int graphPairs = 0;
  for (Task& task : tasks) {
    int pairs = int(task.pairs.size());
    if (!segments.empty() && (graphPairs + pairs > kMaxGraphPairs || segments.size() == kMaxSegments)) {
      runGraph(layer, batch, segments);
      segments.clear(), graphPairs = 0;
    }
    if (segments.empty() || segments.back().tasks[0].place.bank != task.place.bank)
      segments.push_back({{&task, &task}});
    Segment& segment = segments.back();
    segment.tasks = {segment.tasks.data(), segment.tasks.size() + 1};
    segment.pairCount += pairs, graphPairs += pairs;
  }
  if (!segments.empty()) runGraph(layer, batch, segments);
}

void Kernel::runGraph(const Layer& layer, const Batch& batch, std::vector<Segment>& segments) {
  const size_t width = rowWidth(layer), rowBytes = width * sizeof(float);
  ggml_context_ptr owner(ggml_init({graphMemory_.size(), graphMemory_.data(), true}));
  ggml_context* ctx = owner.get();
  ggml_cgraph* graph = ggml_new_graph_custom(ctx, segments.size() * (kMaxGraphTensors / kMaxSegments), false);

  for (Segment& segment : segments) {
    // One row with its k distinct experts, or else k = 1 and a copy of the row for each pair. No other shape is safe:
    // Metal has batch kernels only for some k, and gives wrong rows if a slot repeats within a row.
    auto rowOf = [&](const Task& task) { return batch.pairs[task.pairs[0]].row; };
    bool oneRow = std::ranges::all_of(segment.tasks, [&](const Task& task) {
      return task.pairs.size() == 1 && rowOf(task) == rowOf(segment.tasks[0]);
    });
    int rows = oneRow ? 1 : segment.pairCount;
    segment.input = ggml_new_tensor_3d(ctx, GGML_TYPE_F32, int64_t(width), 1, rows);
    segment.slots = ggml_new_tensor_2d(ctx, GGML_TYPE_I32, segment.pairCount / rows, rows);
    segment.output =
        buildProgram(ctx, layer.program, segment.tasks[0].place.bank->tensors(), segment.input, segment.slots);
    ggml_set_input(segment.input), ggml_set_input(segment.slots), ggml_set_output(segment.output);
    ggml_build_forward_expand(graph, segment.output);
  }
  if (!ggml_gallocr_alloc_graph(allocator_.get(), graph)) {
    throw Error("resource_exhausted", "no memory to compute layer ", layer.index, ": ", takeGgmlErrors());
  }

  // Host tensors are filled and read in place; a GPU's go through one staging copy.
  auto hostView = [&](ggml_tensor* tensor) {
    if (ggml_backend_buffer_is_host(tensor->buffer)) return static_cast<float*>(tensor->data);
    staging_.resize(std::max(staging_.size(), size_t(ggml_nelements(tensor))));
    return staging_.data();
  };
  for (const Segment& segment : segments) {
    float* rows = hostView(segment.input);
    slotIds_.clear();
    for (const Task& task : segment.tasks) {
      for (int pair : task.pairs) {
        if (int64_t(slotIds_.size()) < segment.input->ne[2]) {
          memcpy(rows + slotIds_.size() * width, batch.rows + batch.pairs[pair].row * width, rowBytes);
        }
        slotIds_.push_back(task.place.slot);
      }
    }
    if (rows != segment.input->data) ggml_backend_tensor_set(segment.input, rows, 0, ggml_nbytes(segment.input));
    ggml_backend_tensor_set(segment.slots, slotIds_.data(), 0, ggml_nbytes(segment.slots));
  }

  ggml_status status = ggml_backend_graph_compute(backend_.get(), graph);
  if (std::string errors = takeGgmlErrors(); status != GGML_STATUS_SUCCESS || !errors.empty()) {
    throw Error("internal", ggml_backend_name(backend_.get()), " failed in layer ", layer.index, ": ",
                errors.empty() ? ggml_status_to_string(status) : errors);
  }

  for (const Segment& segment : segments) {
    float* rows = hostView(segment.output);
    if (rows != segment.output->data) ggml_backend_tensor_get(segment.output, rows, 0, ggml_nbytes(segment.output));
    for (const Task& task : segment.tasks) {
      for (int pair : task.pairs) memcpy(batch.results[pair], rows, rowBytes), rows += width;
    }
  }
}

}  // namespace titan
