#pragma once

#include <string>

#include "ggml-backend.h"

namespace titan {

/// Call it before ggml's Metal library is loaded.
void configureMetal();

/// Call it once, when the library has been loaded. From then on a back end recovers from a failed command buffer, a
/// failed mapping is a null buffer, and the process may exit with buffers alive.
/// Returns why the device cannot be used, or nothing.
std::string adoptMetal(ggml_backend_dev_t device);

/// Whether a command buffer has failed on this thread since the last call.
bool takeMetalFailure();

/// The status with which the process is about to exit.
void setExitStatus(int status);

}  // namespace titan
