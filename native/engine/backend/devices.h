#pragma once

#include <string>

#include "ggml-backend.h"

namespace titan {

/// Loads the CPU's back ends from `libraryDir`. Call it once, before anything else.
void loadBackends(const std::string& libraryDir);

/// `backend` is auto, cpu, metal, cuda or vulkan. Auto takes the first GPU in that order, else the CPU.
/// The first call for anything but the CPU loads the GPUs' back ends, which may take seconds.
ggml_backend_dev_t findDevice(const std::string& backend);

/// Why `findDevice` passes over a GPU that is there, or nothing.
std::string gpuFailure();

/// cpu, metal, cuda or vulkan.
std::string backendOf(ggml_backend_dev_t device);

inline bool isCpu(ggml_backend_dev_t device) { return ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU; }

}  // namespace titan
