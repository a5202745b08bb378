#pragma once

#include <functional>

#include "engine-thread.h"
#include "fields.h"
#include "routing/routing.h"

namespace titan::addon {

RoutingOptions readRoutingOptions(Field given);

/// Adds `RoutingMethods` of native/routing.ts. `routing` throws unless some layer is sharded.
void addRoutingMethods(Napi::Object engine, EngineThread& thread, std::function<Routing&()> routing);

}  // namespace titan::addon
