#pragma once

#include <string>

namespace titan::disk {

/// Bytes a second when the file is read as the slot cache reads: scattered blocks, several at once, past the page
/// cache. Reads each block at most once, and starts no read after `maxMs`.
double measureReadRate(const std::string& path, double maxMs);

}  // namespace titan::disk
