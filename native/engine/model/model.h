#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "llama-cpp.h"
#include "model/expert-device.h"
#include "routing/router-tap.h"
#include "stage/cuts.h"
#include "stage/stage-devices.h"
#include "stage/stored-model.h"

namespace titan {

struct ModelOptions {
  enum class Weights {
    /// Only shapes and the vocabulary: enough to tokenize, and to predict memory.
    None,
    /// llama.cpp's default, which maps the file.
    Stock,
    /// Read and locked, but for a table of n-gram or per-layer embeddings, which is mapped. Mapping the rest would pull
    /// in the absent experts too, and crash if the file were cut short.
    Locked,
  };
  std::vector<std::string> paths;
  std::string backend;
  Weights weights;
  /// Lets the CPU rearrange weights and, unless they are `Stock`, use tiled products and blocked attention. All
  /// change low bits.
  bool repack;
  /// The expert tensors that llama.cpp is not to hold.
  std::map<std::string, ExpertDevice::Tensor> absentTensors;
  /// With this, llama.cpp holds and runs only that range of blocks.
  std::optional<StageRange> stage;
  /// With this, the model comes from a worker's store and not from `paths`.
  std::shared_ptr<const StoredModel> stored;
  /// Also loads the MTP layers, for a `DraftHead`.
  bool draftLayers = false;
};

/// What a step of more than `fromTokens` borrows from the slot cache, for each further token. Zeros mean none.
struct Loan {
  uint32_t fromTokens = 0, bytesPerToken = 0;
};

struct ContextOptions {
  uint32_t contextTokens, chunkTokens, sequences, maxOutputs;
  int threads;
  /// The slots that `KvCache` has.
  uint32_t checkpoints = 0;
  ggml_type cacheType = GGML_TYPE_F16;
  Loan loan;
  /// How many of a step's tokens a recurrent state can take back, where llama.cpp can do that.
  uint32_t snapshots = 0;
  /// A draft head needs every token's last hidden row, so the last block must not drop those that give no output.
  bool keepsRows = false;
  /// The blocks whose input rows a draft head reads.
  std::vector<uint32_t> keptInputs;
};

struct MemoryUse {
  size_t weightBytes, kvBytes, activationBytes;
};

/// A llama.cpp model, less the experts that Titan serves.
class Model {
 public:
  /// A stage needs `threads`, which must outlive it.
  Model(const ModelOptions& options, const std::atomic<bool>& cancelled, const CpuThreads* threads = nullptr);

  llama_model* get() const { return model_.get(); }
  const llama_vocab* vocabulary() const { return llama_model_get_vocab(get()); }
  ggml_backend_dev_t device() const { return device_; }
  /// Null if llama.cpp holds every expert.
  ExpertDevice* experts() const { return experts_.get(); }
  /// Null unless this is one stage of the model.
  Boundary* boundary() const { return stage_ ? &stage_->boundary : nullptr; }
  StageDevices* stage() const { return stage_.get(); }
  /// Whether a sequence can forget its last tokens and keep the others. A recurrent state cannot.
  bool rollsBack() const;
  std::string architecture() const;
  /// Whether a lookup table is left in the mapped file, and read by the row.
  bool mapsTable() const { return mappedTable_; }
  /// Overwrites the start of a tensor, if this stage has it.
  void writeRows(const std::string& name, std::span<const uint8_t> rows) const;
  /// Needs the CPU: on a GPU the scheduler replaces some of the graph's tensors with copies.
  Cuts findCuts(int blockCount) const;

  llama_context_ptr makeContext(const ContextOptions& options, RouterTap* tap = nullptr) const;
  /// For a draft head with this many outputs a sequence. It may use the embeddings and output matrix of `target`.
  llama_context_ptr makeDraftContext(ContextOptions options, uint32_t outputs, llama_context* target) const;
  /// What llama.cpp would allocate for such a context. With `Weights::None` it allocates nothing to find out.
  /// With `draftLayers`, the cache and the activations are the draft context's alone.
  MemoryUse predictMemory(const ContextOptions& options) const;

  std::vector<llama_token> tokenize(const std::string& text) const;

 private:
  llama_context_ptr makeContext(const ContextOptions& options, llama_context_params params) const;

  bool hasDraftLayers_;
  ggml_backend_dev_t device_;
  std::unique_ptr<ExpertDevice> experts_;
  std::unique_ptr<StageDevices> stage_;
  llama_model_ptr model_;
  const ggml_tensor* mappedTable_ = nullptr;
};

}  // namespace titan
