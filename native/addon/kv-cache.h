#pragma once

#include <functional>

#include "engine-thread.h"
#include "state/kv-cache.h"

namespace titan::addon {

/// Adds `KvCache` of native/kv-cache.ts. `cache` throws unless the model is loaded.
void addKvCacheMethods(Napi::Object engine, EngineThread& thread, std::function<KvCache&()> cache);

}  // namespace titan::addon
