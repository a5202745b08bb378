#pragma once

#include <cstddef>

namespace titan {

/// The page size of Apple silicon, and so the alignment of banks and of the parts of a stored record.
constexpr size_t kPageBytes = 16384;

constexpr size_t alignUp(size_t value, size_t alignment) { return (value + alignment - 1) / alignment * alignment; }

}  // namespace titan
