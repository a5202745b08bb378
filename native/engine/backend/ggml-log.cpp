#include "backend/ggml-log.h"

#include <cstdio>
#include <utility>

#include "llama.h"
#include "log.h"

namespace titan {
namespace {

constexpr size_t kMaxErrorBytes = 2000;
thread_local std::string errors;
bool printAll = false;

}  // namespace

void captureGgmlLog(bool verbose) {
  printAll = verbose;
  if (!verbose) common_log_set_verbosity_thold(-1);
  llama_log_set(
      [](ggml_log_level level, const char* text, void*) {
        if (printAll) fputs(text, stderr);
        if (level == GGML_LOG_LEVEL_ERROR && errors.size() < kMaxErrorBytes) errors += text;
      },
      nullptr);
}

bool hasGgmlErrors() { return !errors.empty(); }

std::string takeGgmlErrors() {
  std::string text = std::exchange(errors, {});
  while (!text.empty() && text.back() == '\n') text.pop_back();
  for (size_t at; (at = text.find('\n')) != std::string::npos;) text.replace(at, 1, "; ");
  return text;
}

}  // namespace titan
