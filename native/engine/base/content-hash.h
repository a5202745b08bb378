#pragma once

#include <cstddef>
#include <memory>
#include <string>

namespace titan {

/// XXH3-128, as 32 hex digits. It names an expert's record, and is quick enough to check on every read.
class ContentHash {
 public:
  ContentHash();
  ~ContentHash();
  void update(const void* data, size_t bytes);
  std::string hex() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace titan
