#pragma once

#include <sys/types.h>

#include <cstddef>

namespace titan {

/// What an uncached read's offset, length and memory must be multiples of.
extern const size_t kUncachedAlignment;

/// Opens a file for reads that bypass the page cache. Returns -1 where the file system refuses.
int openUncached(const char* path);

/// Drops a range that had to be read through the page cache.
void dropFromPageCache(int descriptor, off_t offset, size_t bytes);

/// Keeps a file out of the page cache, at best effort. Call it on opening the file, and again once writes are synced.
void uncache(int descriptor);

/// Drops the cached pages of an aligned range, so that the next read of it comes from the disk. Too slow for each read.
void evictFromPageCache(int descriptor, off_t offset, size_t bytes);

}  // namespace titan
