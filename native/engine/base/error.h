#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

namespace titan {

/// A failure with one of the codes of core/errors.ts. It must never unwind through ggml or llama.cpp.
class Error : public std::runtime_error {
 public:
  template <typename... Pieces>
  explicit Error(const char* code, const Pieces&... pieces) : std::runtime_error(join(pieces...)), code_(code) {}

  const char* code() const { return code_; }

 private:
  template <typename... Pieces>
  static std::string join(const Pieces&... pieces) {
    std::ostringstream text;
    (text << ... << pieces);
    return text.str();
  }

  const char* code_;
};

}  // namespace titan
