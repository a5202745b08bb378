#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace titan::disk {

/// Keeps a file out of the page cache, at best effort. Call it on opening the file, and again once writes are synced.
void uncache(int fd);

/// Opens a file so that aligned reads pass the page cache by, where its file system allows. -1 and errno on failure.
int openPastCache(const std::string& path);

/// Drops the cached pages of an aligned range, so that the next read of it comes from the disk.
void evict(int fd, uint64_t offset, size_t bytes);

}  // namespace titan::disk
