#include "base/content-hash.h"

#include <cinttypes>
#include <cstdio>

#define XXH_INLINE_ALL
#include "hash/xxhash/xxhash.h"

namespace titan {

struct ContentHash::State {
  XXH3_state_t xxh;
};

ContentHash::ContentHash() : state_(std::make_unique<State>()) { XXH3_128bits_reset(&state_->xxh); }
ContentHash::~ContentHash() = default;

void ContentHash::update(const void* data, size_t bytes) { XXH3_128bits_update(&state_->xxh, data, bytes); }

std::string ContentHash::hex() const {
  XXH128_hash_t hash = XXH3_128bits_digest(&state_->xxh);
  char text[33];
  snprintf(text, sizeof text, "%016" PRIx64 "%016" PRIx64, uint64_t{hash.high64}, uint64_t{hash.low64});
  return text;
}

}  // namespace titan
