#include "model/model.h"

#include <algorithm>
#include <string_view>

#include "backend/assertions.h"
#include "backend/devices.h"
#include "backend/ggml-log.h"
#include "base/error.h"
#include "common.h"
#include "llama-context.h"
#include "llama-ext.h"
#include "llama-model.h"
#include "model/weight-memory.h"

namespace titan {
namespace {

llama_model_ptr loadWeights(const ModelOptions& options, const llama_model_params& params) {
  HugeBuffers buffers(options.weights == ModelOptions::Weights::Locked);
  if (options.stored) {
    StoredModelReader reader(*options.stored);
    llama_model_ptr model(llama_model_load_from_file_ptr(reader.stream(), params));
    reader.check();
    return model;
  }
  std::vector<const char*> paths;
  for (const std::string& path : options.paths) paths.push_back(path.c_str());
  return llama_model_ptr(paths.size() == 1 ? llama_model_load_from_file(paths[0], params)
                                           : llama_model_load_from_splits(paths.data(), paths.size(), params));
}

/// ggml asserts on these only while it computes, where nothing can catch it.
void checkEpsilons(const llama_model* model) {
  for (int i = 0; i < llama_model_meta_count(model); i++) {
    char key[128], value[64];
    llama_model_meta_key_by_index(model, i, key, sizeof key);
    if (!std::string_view(key).ends_with("_epsilon")) continue;
    llama_model_meta_val_str_by_index(model, i, value, sizeof value);
    if (value[0] < '0' || value[0] > '9') throw Error("unsupported", "the model is damaged: ", key, " is ", value);
  }
}

/// The table that llama.cpp can leave in the file, if the model has one. models/gguf/describe-model.ts agrees.
const ggml_tensor* lazyTableOf(const Model& model) {
  if (model.architecture() == "gemma3n") return nullptr;
  for (const auto& [name, tensor] : llama_internal_get_tensor_map(model.get())) {
    if (name == "per_layer_token_embd.weight") return tensor;
  }
  return nullptr;
}

/// llama.cpp sizes a graph by the number of a model's tensors, and leaves too little for the rotations that a quantized
/// cache adds to each layer. So the smallest tensor is listed some more times, under no name.
void makeRoomForRotations(llama_model* model) {
  auto& tensors = model->tensors_by_name;
  if (tensors.back().first.empty()) return;
  auto smallest = std::ranges::min(tensors, {}, [](const auto& entry) { return ggml_nbytes(entry.second); });
  tensors.resize(tensors.size() + 3 * llama_model_n_layer(model), {"", smallest.second});
}

}  // namespace

Model::Model(const ModelOptions& options, const std::atomic<bool>& cancelled, const CpuThreads* threads)
    : hasDraftLayers_(options.draftLayers), device_(findDevice(options.backend)) {
  using Weights = ModelOptions::Weights;
  llama_model_params params = llama_model_default_params();
  ggml_backend_dev_t devices[] = {isCpu(device_) ? nullptr : device_, nullptr};
  params.devices = devices;
  params.n_gpu_layers = isCpu(device_) ? 0 : -1;
  params.use_extra_bufts = options.repack;
  params.load_mtp = options.draftLayers;
  params.no_alloc = options.weights == Weights::None;
  // A CPU's weights are locked after the load.
  if (options.weights != Weights::Stock)
    params.load_mode = params.no_alloc || isCpu(device_) ? LLAMA_LOAD_MODE_NONE : LLAMA_LOAD_MODE_MLOCK;
  // A stored model is no file that could be mapped, and its tables hold only one step's rows.
  params.lazy_mode = options.stored ? LLAMA_LAZY_MODE_OFF : LLAMA_LAZY_MODE_ON;
  params.progress_callback = [](float, void* flag) { return !*static_cast<const std::atomic<bool>*>(flag); };
  params.progress_callback_user_data = const_cast<std::atomic<bool>*>(&cancelled);
  if (!options.absentTensors.empty()) {
    experts_ = std::make_unique<ExpertDevice>(options.absentTensors, device_);
    params.tensor_buft_overrides = experts_->overrides();
  }
  if (options.stage) {
    stage_ = std::make_unique<StageDevices>(*options.stage, device_, *threads);
    stage_->configure(params);
  }

  takeGgmlErrors();
  CaughtAssertions assertions;
  model_ = loadWeights(options, params);
  assertions.check();
  if (stage_) stage_->loaded();
  std::string errors = takeGgmlErrors();
  if (cancelled) throw Error("cancelled", "interrupted");
  if (!model_)
    throw Error("unsupported", "llama.cpp cannot load ", options.stored ? "this stage" : options.paths.at(0), ": ",
                errors);
  checkEpsilons(get());
  if (!options.stored) mappedTable_ = lazyTableOf(*this);
  if (options.weights == Weights::Locked && isCpu(device_)) settleWeights(get(), mappedTable_);
}

std::string Model::architecture() const {
  char name[64] = "";
  llama_model_meta_val_str(get(), "general.architecture", name, sizeof name);
  return name;
}

llama_context_ptr Model::makeContext(const ContextOptions& options, RouterTap* tap) const {
  llama_context_params params = llama_context_default_params();
  if (tap) params.cb_eval = RouterTap::callback, params.cb_eval_user_data = tap;
  llama_context_ptr context = makeContext(options, params);
  if (options.keepsRows) llama_set_embeddings_nextn(context.get(), true, false);
  if (options.keptInputs.empty()) return context;
  try {
    CaughtAssertions assertions;
    for (uint32_t block : options.keptInputs) llama_set_embeddings_layer_inp(context.get(), block, true);
    context->sched_reserve();
    assertions.check();
  } catch (const std::exception&) {
    takeGgmlErrors();
    throw Error("unsupported", "this ", architecture(), " model cannot give a draft head the rows that it reads");
  }
  return context;
}

llama_context_ptr Model::makeDraftContext(ContextOptions options, uint32_t outputs, llama_context* target) const {
  static constexpr uint32_t kChunkTokens = 256, kLongestBlock = 32;
  options.chunkTokens = std::max(kChunkTokens, options.sequences * (outputs > 1 ? kLongestBlock : 1));
  options.maxOutputs = outputs * options.sequences, options.snapshots = 0, options.loan = {};
  llama_context_params params = llama_context_default_params();
  if (hasDraftLayers_) {
    params.ctx_type = LLAMA_CONTEXT_TYPE_MTP;
    return makeContext(options, params);
  }
  // llama.cpp would give the head the target's devices too, and those of other stages would take its layers for theirs.
  auto& devices = const_cast<llama_model*>(llama_get_model(target))->devices;
  std::vector<llama_device> hidden = std::exchange(devices, {});
  std::shared_ptr<void> restore(nullptr, [&](void*) { devices = hidden; });
  params.ctx_other = target;
  return makeContext(options, params);
}

llama_context_ptr Model::makeContext(const ContextOptions& options, llama_context_params params) const {
  params.n_rs_seq = options.snapshots;
  params.n_ctx = options.contextTokens;
  params.type_k = params.type_v = options.cacheType;
  if (ggml_is_quantized(options.cacheType)) makeRoomForRotations(get());
  params.n_batch = options.chunkTokens;
  params.n_ubatch = options.loan.fromTokens ? options.loan.fromTokens : options.chunkTokens;
  params.n_seq_max = options.sequences;
  params.n_outputs_max = options.maxOutputs;
  params.n_threads = params.n_threads_batch = options.threads;
  // Otherwise sequences of unequal length become separate micro-batches, and each pays every round trip.
  params.kv_unified = true;
  CaughtAssertions assertions;
  ExpertDevice::Binding binding(experts_.get());
  llama_context_ptr context(llama_init_from_model(get(), params));
  std::string errors = takeGgmlErrors();
  assertions.check();
  // Blocks must divide a head, and quantized values need flash attention.
  if (!context && (errors.find("cache type") != errors.npos || errors.find("quantized V") != errors.npos)) {
    throw Error("unsupported", "this ", architecture(), " model cannot keep its KV cache in ",
                ggml_type_name(options.cacheType), ", so leave --cache-type out: ", errors);
  }
  if (!context)
    throw Error("resource_exhausted", "cannot make a context of ", options.contextTokens, " tokens: ", errors);
  // Without a memory, llama.cpp encodes the whole input at once, and aborts if it may not give all its outputs.
  if (!llama_get_memory(context.get())) {
    throw Error("unsupported", architecture(), " models do not generate one token after another, as Titan needs");
  }
  return context;
}

MemoryUse Model::predictMemory(const ContextOptions& options) const {
  MemoryUse use{};
  llama_context_ptr context = hasDraftLayers_ ? makeDraftContext(options, 1, nullptr) : makeContext(options);
  for (const auto& [type, bytes] : llama_get_memory_breakdown(context.get())) {
    if (experts_ && experts_->owns(type)) continue;
    use.weightBytes += bytes.model, use.kvBytes += bytes.context, use.activationBytes += bytes.compute;
  }
  if (mappedTable_) use.weightBytes -= ggml_nbytes(mappedTable_);
  return use;
}

bool Model::rollsBack() const { return !llama_model_is_recurrent(get()) && !llama_model_is_hybrid(get()); }

void Model::writeRows(const std::string& name, std::span<const uint8_t> rows) const {
  for (const auto& [_, tensor] : llama_internal_get_tensor_map(get())) {
    if (name != tensor->name) continue;
    if (rows.size() > ggml_nbytes(tensor))
      throw Error("invalid_input", rows.size(), " bytes are more than ", name, " holds");
    ggml_backend_tensor_set(tensor, rows.data(), 0, rows.size());
  }
}

Cuts Model::findCuts(int blockCount) const {
  llama_context_ptr context = makeContext({256, 16, 1, 1, 1});
  ggml_cgraph* graph = llama_graph_reserve(context.get(), 16, 1, 1);
  if (!graph) throw Error("internal", "llama.cpp did not build its graph: ", takeGgmlErrors());
  return titan::findCuts(graph, blockCount);
}

std::vector<llama_token> Model::tokenize(const std::string& text) const {
  if (llama_vocab_type(vocabulary()) == LLAMA_VOCAB_TYPE_NONE)
    throw Error("unsupported", "this model has no tokenizer, so it cannot read text: use a GGUF that has one");
  return common_tokenize(vocabulary(), text, true, true);
}

}  // namespace titan
