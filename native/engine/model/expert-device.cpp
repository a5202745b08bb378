#include "model/expert-device.h"

#include <mutex>

#include "backend/devices.h"
#include "backend/ggml-log.h"
#include "model/absent-buffer.h"
#include "model/block-graph.h"

namespace titan {
namespace {

/// A regular expression for exactly these layers' expert tensors: `ffn_norm_exps` is no expert.
std::string patternFor(const std::map<std::string, ExpertDevice::Tensor>& tensors) {
  std::string layers;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.part == 0) layers.append(layers.empty() ? "" : "|").append(std::to_string(tensor.layer));
  }
  return "^blk\\.(" + layers + ")\\.ffn_(gate|up|down|gate_up)_exps\\.(weight|bias|scale)$";
}

}  // namespace

thread_local ExpertDevice* ExpertDevice::bound_ = nullptr;

/// ggml's registry is global and permanent, so all models share one device. Each has its own buffer type.
ggml_backend_dev_t ExpertDevice::registeredDevice() {
  static ggml_backend_device device{};
  static ggml_backend_reg registry{GGML_BACKEND_API_VERSION, {}, nullptr};
  static std::once_flag once;
  std::call_once(once, [] {
    auto name = [](auto) { return kAbsentBufferName; };
    ggml_backend_device_i& i = device.iface;
    i.get_name = i.get_description = name;
    i.get_memory = [](auto, size_t* free, size_t* total) { *free = *total = 0; };
    i.get_type = [](auto) { return GGML_BACKEND_DEVICE_TYPE_ACCEL; };
    i.get_props = [](auto, ggml_backend_dev_props* props) {
      *props = {};
      props->name = props->description = kAbsentBufferName, props->type = GGML_BACKEND_DEVICE_TYPE_ACCEL;
    };
    i.get_buffer_type = [](auto) { return ggml_backend_cpu_buffer_type(); };
    i.supports_buft = [](auto self, auto type) { return type->device == self || ggml_backend_buft_is_host(type); };
    i.supports_op = [](auto, const ggml_tensor* node) { return belongsToBlock(node); };
    i.init_backend = [](auto self, auto) {
      static ggml_guid guid = {'t', 'i', 't', 'a', 'n'};
      auto* backend = new ggml_backend{&guid, {}, bound_ && bound_->gpuSide_.reg ? &bound_->gpuSide_ : self, nullptr};
      backend->iface.get_name = [](auto) { return kAbsentBufferName; };
      backend->iface.free = [](ggml_backend_t freed) { delete freed; };
      backend->iface.graph_optimize = [](auto, ggml_cgraph* split, auto params) { inspect(split, params); };
      backend->iface.graph_compute = [](auto, ggml_cgraph* split) { return compute(split); };
      return backend;
    };
    registry.iface = {name, [](auto) -> size_t { return 1; }, [](auto, auto) { return &device; }, nullptr};
    device.reg = &registry;
    ggml_backend_register(&registry);
  });
  return &device;
}

ExpertDevice::ExpertDevice(std::map<std::string, Tensor> tensors, ggml_backend_dev_t real)
    : tensors_(std::move(tensors)), pattern_(patternFor(tensors_)), block_(real) {
  bufferType_.device = registeredDevice();
  bufferType_.context = this;
  bufferType_.iface.get_name = [](auto) { return kAbsentBufferName; };
  bufferType_.iface.get_alignment = [](auto) -> size_t { return 32; };
  bufferType_.iface.alloc_buffer = [](auto type, size_t size) {
    return ggml_backend_buffer_init(type, absentBuffer(), nullptr, size);
  };
  overrides_[0] = {pattern_.c_str(), &bufferType_};
  if (!isCpu(real)) describeGpuSide(real);
}

/// With its tensors in the GPU's memory, the scheduler copies nothing to or from a block, and only waits for the GPU.
/// The buffer type is a copy of the GPU's: given the same one, it would move the block's inner steps to the GPU.
void ExpertDevice::describeGpuSide(ggml_backend_dev_t gpu) {
  gpuMemory_ = *ggml_backend_dev_buffer_type(gpu);
  gpuMemory_.iface.alloc_buffer = [](auto type, size_t size) {
    return ggml_backend_buft_alloc_buffer(ggml_backend_dev_buffer_type(type->device), size);
  };
  if (gpuMemory_.device != gpu || !ggml_backend_dev_supports_buft(gpu, &gpuMemory_)) return;
  gpuSide_ = *registeredDevice();
  gpuSide_.context = this;
  gpuSide_.iface.get_buffer_type = [](auto self) { return &static_cast<ExpertDevice*>(self->context)->gpuMemory_; };
  gpuSide_.iface.supports_buft = [](auto self, auto type) {
    return ggml_backend_dev_supports_buft(registeredDevice(), type) ||
           ggml_backend_dev_supports_buft(static_cast<ExpertDevice*>(self->context)->gpuMemory_.device, type);
  };
}

const ExpertDevice::Tensor& ExpertDevice::describe(const ggml_tensor* weights) const {
  return tensors_.at(weights->name + (weights->name[0] == kSkipMark));
}

ExpertDevice* ExpertDevice::ownerOf(ggml_cgraph* split, const Tensor** first) {
  for (int i = 0; i < ggml_graph_n_nodes(split); i++) {
    for (const ggml_tensor* source : ggml_graph_node(split, i)->src) {
      if (!isAbsentWeight(source)) continue;
      auto* owner = static_cast<ExpertDevice*>(source->buffer->buft->context);
      *first = &owner->describe(source);
      return owner;
    }
  }
  return nullptr;
}

/// ggml calls this for every split of every new graph, first when the context is made.
void ExpertDevice::inspect(ggml_cgraph* split, ggml_backend_graph_optimize_params* params) {
  const Tensor* first;
  ExpertDevice* owner = ownerOf(split, &first);
  if (!owner) return;
  try {
    owner->programs_[first->layer] = readProgram(split, [&](const ggml_tensor* weights) {
      const Tensor& tensor = owner->describe(weights);
      if (tensor.layer != first->layer) throw Error("unsupported", "it shares tensors with layer ", tensor.layer);
      return tensor.part;
    });
    // Results are written while inputs are still being read, so the output must not be given their memory.
    BlockGraph block = findBlock(split);
    owner->sumsRows_ &= block.endsInSum();
    for (const ggml_tensor* input : {block.input, block.weights}) {
      if (input) params->add_alloc_dep(params->user_data, const_cast<ggml_tensor*>(input), block.output);
    }
  } catch (const std::exception& error) {
    owner->refusals_.emplace(first->layer, error.what());
  }
}

const Program& ExpertDevice::programOf(int layer) const {
  auto refusal = refusals_.find(layer);
  if (refusal == refusals_.end() && programs_.contains(layer)) return programs_.at(layer);
  throw Error("unsupported", "the expert block of layer ", layer, " cannot be sharded: ",
              refusal == refusals_.end() ? "llama.cpp does not run it as a block of experts" : refusal->second);
}

ggml_status ExpertDevice::compute(ggml_cgraph* split) {
  const Tensor* first;
  ExpertDevice* self = ownerOf(split, &first);
  // After a failure of the GPU, the ids of the experts are garbage.
  if (!self || hasGgmlErrors()) return GGML_STATUS_FAILED;
  try {
    self->programOf(first->layer);
    BlockGraph graph = findBlock(split);
    // With no outputs wanted from a chunk, its last layer has no rows.
    if (ggml_nelements(graph.output) == 0) return GGML_STATUS_SUCCESS;
    self->block_.begin(first->layer, graph);
    self->serve(self->block_);
    self->block_.end();
    return GGML_STATUS_SUCCESS;
  } catch (...) {
    self->failure_ = std::current_exception();
    return GGML_STATUS_FAILED;
  }
}

}  // namespace titan
