#pragma once

#include "fields.h"
#include "model/session.h"

namespace titan::addon {

// Readers for the option types of native/engine.ts.
ModelOptions readModelOptions(Field options);
ContextOptions readContextOptions(Field options);
SessionOptions readSessionOptions(Field options);

}  // namespace titan::addon
