#pragma once

#include <string>

namespace titan {

/// Silences ggml and llama.cpp, unless `verbose`, and keeps their errors.
void captureGgmlLog(bool verbose);

/// Returns the errors that were logged on this thread since the last call.
/// Metal reports a failed command buffer in no other way.
std::string takeGgmlErrors();

/// Whether any wait to be taken. What a GPU gave back since then may be garbage.
bool hasGgmlErrors();

}  // namespace titan
