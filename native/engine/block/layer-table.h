#pragma once

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "base/error.h"
#include "block/layer.h"

namespace titan {

/// Numbers all experts of a node's layers from 0, so that tables can be plain vectors.
using ExpertKey = int;

class LayerTable {
 public:
  explicit LayerTable(std::vector<Layer> layers) : layers_(std::move(layers)) {
    for (const Layer& layer : layers_) {
      if (!ordinals_.emplace(layer.index, firstKeys_.size()).second) {
        throw Error("invalid_input", "layer ", layer.index, " is described twice");
      }
      firstKeys_.push_back(keyCount_);
      keyCount_ += layer.expertCount;
    }
  }

  const std::vector<Layer>& layers() const { return layers_; }
  int keyCount() const { return keyCount_; }
  bool has(int index) const { return ordinals_.contains(index); }

  /// The layer's place in `layers()`.
  int ordinalOf(int index) const {
    if (!has(index)) throw Error("invalid_input", "layer ", index, " is not served here");
    return ordinals_.at(index);
  }
  const Layer& at(int index) const { return layers_[ordinalOf(index)]; }

  ExpertKey key(int index, uint32_t expert) const {
    int ordinal = ordinalOf(index);
    if (expert >= uint32_t(layers_[ordinal].expertCount)) {
      throw Error("invalid_input", "expert ", expert, " is out of range: layer ", index, " has ",
                  layers_[ordinal].expertCount);
    }
    return firstKeys_[ordinal] + int(expert);
  }
  int ordinalOfKey(ExpertKey key) const {
    return int(std::ranges::upper_bound(firstKeys_, key) - firstKeys_.begin()) - 1;
  }
  const Layer& layerOf(ExpertKey key) const { return layers_[ordinalOfKey(key)]; }
  int expertOf(ExpertKey key) const { return key - firstKeys_[ordinalOfKey(key)]; }

  /// Outside the engine, an expert is layer * 65536 + expert.
  uint32_t publicId(ExpertKey key) const { return uint32_t(layerOf(key).index) << 16 | uint32_t(expertOf(key)); }
  /// Returns -1 for an expert that these layers lack.
  ExpertKey keyOfPublicId(uint32_t id) const {
    int index = int(id >> 16), expert = int(id & 0xffff);
    return has(index) && expert < at(index).expertCount ? key(index, expert) : -1;
  }

 private:
  std::vector<Layer> layers_;
  std::unordered_map<int, int> ordinals_;
  std::vector<int> firstKeys_;
  int keyCount_ = 0;
};

}  // namespace titan
