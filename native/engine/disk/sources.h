#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "disk/part-reader.h"

namespace titan {

/// Where a node's experts come from. Many threads may read at once.
class ExpertSource {
 public:
  virtual ~ExpertSource() = default;
  virtual bool has(int layer, int expert) const = 0;
  /// How many independent reads make up one of the layer's experts.
  virtual int readCount(const Layer& layer) const = 0;
  /// Does one of them, and returns the bytes that it brought in.
  virtual size_t read(const Layer& layer, int expert, int read, Arena::Place place, PartReader& reader) const = 0;
};

/// Where a tensor starts in a model's files.
struct Extent {
  int file;
  size_t offset;
};

using ModelFiles = std::vector<std::unique_ptr<File>>;

/// The model's own GGUF files, where an expert's parts lie far apart.
class ModelFileSource : public ExpertSource {
 public:
  /// `extents` has, for each layer, the start of each part's tensor.
  ModelFileSource(const ModelFiles& files, std::map<int, std::vector<Extent>> extents)
      : files_(files), extents_(std::move(extents)) {}

  bool has(int layer, int) const override { return extents_.contains(layer); }
  int readCount(const Layer& layer) const override { return int(layer.parts.size()); }
  size_t read(const Layer& layer, int expert, int read, Arena::Place place, PartReader& reader) const override;

 private:
  const ModelFiles& files_;
  std::map<int, std::vector<Extent>> extents_;
};

/// A worker's store: a file for each expert, named by its hash, which every read checks.
class StoreSource : public ExpertSource {
 public:
  /// `hashes` is keyed by layer and expert.
  StoreSource(std::string objectsDir, std::map<std::pair<int, int>, std::string> hashes, bool usePageCache)
      : objectsDir_(std::move(objectsDir)), hashes_(std::move(hashes)), usePageCache_(usePageCache) {}

  bool has(int layer, int expert) const override { return hashes_.contains({layer, expert}); }
  int readCount(const Layer&) const override { return 1; }
  size_t read(const Layer& layer, int expert, int read, Arena::Place place, PartReader& reader) const override;

 private:
  std::string objectsDir_;
  std::map<std::pair<int, int>, std::string> hashes_;
  bool usePageCache_;
};

}  // namespace titan
