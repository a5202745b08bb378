#pragma once

#include "engine-thread.h"
#include "experts/expert-node.h"
#include "fields.h"

namespace titan::addon {

Part readPart(Field part);
/// Everything but the program.
Layer readLayer(Field layer);
/// Adds the record of each of the layer's own experts, by layer and expert.
void addHashes(Field layer, std::map<std::pair<int, int>, std::string>& hashes);
CacheOptions readCacheOptions(Field options, bool servesAll);

Napi::Object toObject(Napi::Env env, const Counters& counters);

/// Adds `ExpertCache` of native/expert-cache.ts to an object. `node` throws if there is none.
void addCacheMethods(Napi::Object object, EngineThread& thread, std::function<ExpertNode&()> node);

}  // namespace titan::addon
