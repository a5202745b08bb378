#include "backend/assertions.h"

#include <cstdio>
#include <mutex>
#include <string_view>

#include "base/error.h"
#include "ggml.h"

namespace titan {
namespace {

thread_local CaughtAssertions* current = nullptr;

/// Each back end has a folder of its own in ggml's source.
bool isInBackend(std::string_view file) {
  size_t at = file.rfind("src/ggml-");
  return at != file.npos && file.find('/', at + 4) != file.npos;
}

}  // namespace

CaughtAssertions::CaughtAssertions() {
  static std::once_flag once;
  std::call_once(once, [] { ggml_set_abort_callback(onAbort); });
  current = this;
}

CaughtAssertions::~CaughtAssertions() { current = nullptr; }

void CaughtAssertions::onAbort(const char* message) {
  std::string_view text = message, file = text.substr(0, text.find(':'));
  if (!current || isInBackend(file)) return void(fprintf(stderr, "%s\n", message));
  current->failure_ = text.substr(file.rfind('/') + 1);
  throw std::runtime_error(current->failure_);
}

void CaughtAssertions::check() const {
  if (failure_.empty()) return;
  throw Error("unsupported", "llama.cpp finds the model damaged, or cannot run it with these settings: ", failure_);
}

}  // namespace titan
