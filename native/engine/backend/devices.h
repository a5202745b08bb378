#pragma once

#include <string>

#include "ggml-backend.h"

namespace titan {

/// Loads the CPU back end and the GPU ones that lie in `libraryDir`. Call it once, before anything else.
void loadBackends(const std::string& libraryDir);

/// `backend` is auto, cpu, metal, cuda or vulkan. Auto takes the first GPU in that order, else the CPU.
ggml_backend_dev_t findDevice(const std::string& backend);

/// cpu, metal, cuda or vulkan.
std::string backendOf(ggml_backend_dev_t device);

inline bool isCpu(ggml_backend_dev_t device) { return ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU; }

}  // namespace titan
