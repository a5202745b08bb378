#pragma once

#include <cstdint>

namespace titan {

/// Free, purgeable and file-backed memory. macOS fills idle memory with cached files, so the free part says little.
uint64_t availableBytesOnMacos();

}  // namespace titan
