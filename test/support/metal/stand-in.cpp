// A stand-in for ggml's Metal back end, written against ggml/src/ggml-metal. It keeps Metal's rules for buffers,
// queues, failures and exits, links ggml's own reordering of graphs, and computes with the CPU's kernels. It says
// nothing of shaders, wiring or speed. stand-in.ts has the settings.
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <deque>
#include <fstream>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "ggml-backend-impl.h"
#include "ggml-impl.h"
#include "ggml-metal-common.h"
#include "ggml-metal-device.h"
#include "ggml-metal-fusion.h"

namespace {

std::string setting(const char* name) { return getenv(name) ? getenv(name) : ""; }
const std::string fault = setting("STAND_IN_FAULT");
const size_t limitBytes = fault == "no-device" ? 0 : std::stoull(setting("STAND_IN_LIMIT"));

/// A file through which this process and the test talk.
std::string notePath(const char* kind) {
  return setting("STAND_IN_NOTES") + "/" + kind + "." + std::to_string(getpid());
}

ggml_backend_reg registry;
ggml_backend_device device;
ggml_backend_buffer_type sharedType, mappedType;

// Buffers

struct Memory {
  char* data;
  size_t bytes;
  bool owned;
};
std::atomic<size_t> allocatedBytes, liveBuffers;

/// As in ggml, a buffer that Metal refused has no memory, and using or freeing it crashes.
Memory& memoryOf(ggml_backend_buffer_t buffer) {
  GGML_ASSERT(buffer->context);
  return *static_cast<Memory*>(buffer->context);
}

void freeBuffer(ggml_backend_buffer_t buffer) {
  std::unique_ptr<Memory> memory(&memoryOf(buffer));
  if (memory->owned) munmap(memory->data, memory->bytes);
  allocatedBytes -= memory->bytes;
  liveBuffers--;
}

char* at(const ggml_tensor* tensor, size_t offset) { return static_cast<char*>(tensor->data) + offset; }

/// Metal grants buffers past its limit.
ggml_backend_buffer_t makeBuffer(ggml_backend_buffer_type_t type, Memory* memory, size_t bytes) {
  if (memory) {
    allocatedBytes += bytes;
    liveBuffers++;
  }
  ggml_backend_buffer_i buffer{
      .free_buffer = freeBuffer,
      .get_base = [](auto self) -> void* { return memoryOf(self).data; },
      .memset_tensor = [](auto, auto to, auto value, auto offset, auto size) { memset(at(to, offset), value, size); },
      .set_tensor = [](auto, auto to, auto data, auto offset, auto size) { memcpy(at(to, offset), data, size); },
      .get_tensor = [](auto, auto from, auto data, auto offset, auto size) { memcpy(data, at(from, offset), size); },
      .clear = [](auto self, auto value) { memset(memoryOf(self).data, value, memoryOf(self).bytes); },
  };
  return ggml_backend_buffer_init(type, buffer, memory, bytes);
}

ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t bytes) {
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  return data == MAP_FAILED ? nullptr : makeBuffer(type, new Memory{static_cast<char*>(data), bytes, true}, bytes);
}

ggml_backend_buffer_t map(ggml_backend_dev_t, void* data, size_t bytes, size_t) {
  if (fault != "no-mapping") return makeBuffer(&mappedType, new Memory{static_cast<char*>(data), bytes, false}, bytes);
  GGML_LOG_ERROR("error: failed to allocate buffer\n");
  return makeBuffer(&mappedType, nullptr, bytes);
}

/// Some of Metal's kernels keep scratch data after their result.
size_t scratchBytes(const ggml_tensor* node) {
  if (node->op == GGML_OP_ARGSORT || node->op == GGML_OP_CUMSUM) return ggml_nbytes(node);
  if (node->op != GGML_OP_MUL_MAT_ID) return 0;
  const int64_t slots = node->src[0]->ne[2], pairs = node->src[2]->ne[0] * node->src[2]->ne[1];
  const int64_t tiles = std::min(pairs, (pairs + 31) / 32 + std::min(slots, pairs) - 1);
  return sizeof(int32_t) * (1 + 3 * tiles + pairs + slots);
}

/// The GPU sees only what lies wholly in one of its buffers.
void checkVisible(const ggml_tensor* tensor, size_t extraBytes = 0) {
  ggml_backend_buffer_t buffer = tensor->view_src ? tensor->view_src->buffer : tensor->buffer;
  if (!buffer || buffer->iface.free_buffer != freeBuffer) GGML_ABORT("'%s' is not in a Metal buffer", tensor->name);
  const Memory& memory = memoryOf(buffer);
  if (at(tensor, 0) < memory.data || at(tensor, ggml_nbytes(tensor) + extraBytes) > memory.data + memory.bytes) {
    GGML_ABORT("'%s' reaches outside its buffer", tensor->name);
  }
}

// The queue. All back ends share it. Work runs only when someone waits for it, which is as late as Metal may run it.

struct Stream {
  /// How much of the queue must have run for this back end's work to be done.
  size_t needs = 0;
  bool commandBufferFailed = false;
  /// Set once a wait has seen the failure, and never cleared.
  bool refusesWork = false;
};
Stream& streamOf(ggml_backend_t backend) { return *static_cast<Stream*>(backend->context); }

std::mutex queueLock;
std::deque<std::function<void()>> queue;
size_t finished = 0;

void submit(ggml_backend_t backend, std::function<void()> work) {
  std::lock_guard lock(queueLock);
  queue.push_back(std::move(work));
  streamOf(backend).needs = finished + queue.size();
}

void synchronize(ggml_backend_t backend) {
  std::lock_guard lock(queueLock);
  Stream& stream = streamOf(backend);
  for (; finished < stream.needs; finished++) {
    queue.front()();
    queue.pop_front();
  }
  if (!stream.commandBufferFailed) return;
  GGML_LOG_ERROR("error: command buffer 0 failed with status 5\n");
  GGML_LOG_ERROR("error: Insufficient Memory\n");
  stream.refusesWork = true;
}

// Graphs

ggml_backend_dev_t cpu() { return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU); }

/// A graph's nodes and their sources as they were when it was submitted. Its owner may change or free them after that.
struct Commands {
  std::deque<ggml_tensor> tensors;
  std::vector<ggml_tensor*> nodes;
};

void runOnCpu(const std::vector<ggml_tensor*>& nodes) {
  static ggml_backend_t backend = [] {
    ggml_backend_t made = ggml_backend_dev_init(cpu(), nullptr);
    void* setThreads = ggml_backend_reg_get_proc_address(cpu()->reg, "ggml_backend_set_n_threads");
    reinterpret_cast<ggml_backend_set_n_threads_t>(setThreads)(made, 1);
    return made;
  }();
  // One at a time, since the CPU would look for nodes to fuse in a table that only a real graph has.
  for (ggml_tensor* node : nodes) {
    ggml_cgraph graph{};
    graph.size = graph.n_nodes = 1;
    graph.nodes = &node;
    ggml_backend_graph_compute(backend, &graph);
  }
}

/// The worst that a failed command buffer can leave: NaNs and wild ids in every result, the cache's new rows among
/// them.
void spoil(const std::vector<ggml_tensor*>& nodes) {
  for (ggml_tensor* node : nodes) {
    if (node->op == GGML_OP_SET_ROWS) {
      if (node->src[1]->type == GGML_TYPE_I64) runOnCpu({node});
    } else if (ggml_is_contiguous(node)) {
      std::fill_n(static_cast<uint16_t*>(node->data), ggml_nbytes(node) / sizeof(uint16_t), 0x7fff);
    }
  }
}

/// The test leaves a note that says how many graphs are to succeed, and how many are then to fail.
bool isToFail() {
  static int sound = 0, failing = 0;
  if (std::ifstream note(notePath("fail")); note >> sound >> failing) unlink(notePath("fail").c_str());
  if (allocatedBytes <= limitBytes && (failing == 0 || sound-- > 0)) return false;
  failing = std::max(0, failing - 1);
  std::ofstream(notePath("failed"), std::ios::app) << "x";
  return true;
}

void checkExpertProduct(const ggml_tensor* node) {
  if (!ggml_metal_op_mul_mat_id_use_mm(node, true)) return;
  static const std::set<int64_t> kernels = {1, 2, 4, 5, 6, 8, 9, 10, 16, 22};
  const int64_t slots = node->src[0]->ne[2], k = node->src[2]->ne[0];
  if (!kernels.contains(k)) GGML_ABORT("Metal has no kernel for %d experts a token", int(k));
  GGML_ASSERT(slots * (8 + 2 * k) <= 32 << 10 && "the memory of a threadgroup");
}

ggml_status compute(ggml_backend_t backend, ggml_cgraph* graph) {
  Stream& stream = streamOf(backend);
  if (stream.refusesWork) {
    GGML_LOG_ERROR("backend is in error state from a previous command buffer failure\n");
    return GGML_STATUS_FAILED;
  }
  auto commands = std::make_shared<Commands>();
  for (int i = 0; i < graph->n_nodes; i++) {
    const ggml_tensor* node = graph->nodes[i];
    if (ggml_op_is_empty(node->op) || ggml_is_empty(node) || !(node->flags & GGML_TENSOR_FLAG_COMPUTE)) continue;
    checkVisible(node, node->op == GGML_OP_MUL_MAT_ID ? scratchBytes(node) : 0);
    if (node->op == GGML_OP_MUL_MAT_ID) checkExpertProduct(node);
    commands->nodes.push_back(&commands->tensors.emplace_back(*node));
    for (ggml_tensor*& source : commands->nodes.back()->src) {
      if (!source) continue;
      if (!ggml_is_empty(source)) checkVisible(source);
      source = &commands->tensors.emplace_back(*source);
    }
  }
  submit(backend, [commands, &stream] {
    stream.commandBufferFailed = stream.commandBufferFailed || isToFail();
    stream.commandBufferFailed ? spoil(commands->nodes) : runOnCpu(commands->nodes);
  });
  return GGML_STATUS_SUCCESS;
}

ggml_backend_t startBackend(ggml_backend_dev_t, const char*) {
  if (fault == "no-device") {
    GGML_LOG_ERROR("error: failed to create command queue\n");
    return nullptr;
  }
  static ggml_guid guid = {'s', 't', 'a', 'n', 'd', '-', 'i', 'n'};
  ggml_backend_i backend{
      .get_name = [](auto) { return "MTL0"; },
      .free =
          [](auto self) {
            synchronize(self);
            delete &streamOf(self);
            delete self;
          },
      .set_tensor_async =
          [](auto self, auto tensor, auto data, auto offset, auto size) {
            checkVisible(tensor);
            std::string copy(static_cast<const char*>(data), size);
            submit(self, [copy, to = at(tensor, offset)] { copy.copy(to, copy.size()); });
          },
      .get_tensor_async =
          [](auto self, auto tensor, auto data, auto offset, auto size) {
            checkVisible(tensor);
            submit(self, [=, from = at(tensor, offset)] { memcpy(data, from, size); });
          },
      .synchronize = synchronize,
      .graph_compute = compute,
      .graph_optimize =
          [](auto, auto graph, auto params) {
            ggml_metal_fusion_add_alloc_deps(params->user_data, params->add_alloc_dep, graph);
            ggml_graph_optimize(graph);
          },
  };
  return new ggml_backend{&guid, backend, &device, new Stream};
}

// The device

bool supports(ggml_backend_dev_t, const ggml_tensor* node) {
  // A virtual Mac's GPU has no simdgroup operations, which all that adds up a row needs.
  static const std::set<ggml_op> reductions = {GGML_OP_MUL_MAT,  GGML_OP_MUL_MAT_ID, GGML_OP_FLASH_ATTN_EXT,
                                               GGML_OP_SOFT_MAX, GGML_OP_NORM,       GGML_OP_RMS_NORM,
                                               GGML_OP_SUM_ROWS};
  return !(fault == "virtual" && reductions.contains(node->op)) && ggml_backend_dev_supports_op(cpu(), node);
}

void getMemory(ggml_backend_dev_t, size_t* free, size_t* total) {
  *total = limitBytes;
  *free = limitBytes - std::min<size_t>(limitBytes, allocatedBytes);
}

void getProperties(ggml_backend_dev_t self, ggml_backend_dev_props* properties) {
  *properties = {.name = ggml_backend_dev_name(self), .description = ggml_backend_dev_description(self)};
  properties->type = ggml_backend_dev_type(self);
  properties->caps = {.async = true, .buffer_from_host_ptr = true, .mmap_support = true};
  getMemory(self, &properties->memory_free, &properties->memory_total);
}

/// From macOS 15, ggml asserts in a static destructor that every buffer has been freed.
struct ResidencySets {
  ~ResidencySets() {
    if (liveBuffers == 0) return;
    std::ofstream(notePath("aborted")) << liveBuffers;
    abort();
  }
};

}  // namespace

/// ggml's reordering of graphs calls this.
ggml_metal_buffer_id ggml_metal_buffer_get_id(ggml_metal_buffer_t buffer, const ggml_tensor* tensor) {
  return {buffer, size_t(at(tensor, 0) - reinterpret_cast<Memory*>(buffer)->data)};
}

extern "C" __attribute__((visibility("default"))) ggml_backend_reg_t ggml_backend_init() {
  static ResidencySets sets;
  std::ofstream(notePath("loaded")) << setting("GGML_METAL_RESIDENCY_KEEP_ALIVE_S");
  sharedType.device = &device;
  sharedType.iface = {
      .get_name = [](auto) { return "MTL0"; },
      .alloc_buffer = allocate,
      .get_alignment = [](auto) -> size_t { return 32; },
      .get_max_size = [](auto) { return size_t{8} << 30; },
      .get_alloc_size = [](auto, auto node) { return ggml_nbytes(node) + scratchBytes(node); },
      .is_host = [](auto) { return false; },
  };
  mappedType = sharedType;
  mappedType.iface.get_name = [](auto) { return "MTL0_Mapped"; };
  device.reg = &registry;
  device.iface = {
      .get_name = [](auto) { return "MTL0"; },
      .get_description = [](auto) { return "Stand-in for Metal"; },
      .get_memory = getMemory,
      .get_type = [](auto) { return GGML_BACKEND_DEVICE_TYPE_GPU; },
      .get_props = getProperties,
      .init_backend = startBackend,
      .get_buffer_type = [](auto) { return &sharedType; },
      .buffer_from_host_ptr = map,
      .supports_op = supports,
      .supports_buft = [](auto self, auto type) { return type->device == self; },
      .offload_op =
          [](auto, auto node) {
            return (node->op == GGML_OP_MUL_MAT && node->ne[1] >= 32) ||
                   (node->op == GGML_OP_MUL_MAT_ID && node->ne[2] >= 32);
          },
  };
  registry.api_version = GGML_BACKEND_API_VERSION;
  registry.iface = {
      .get_name = [](auto) { return "MTL"; },
      .get_device_count = [](auto) -> size_t { return 1; },
      .get_device = [](auto, auto) { return &device; },
      .get_proc_address = [](auto, auto) -> void* { return nullptr; },
  };
  return &registry;
}
