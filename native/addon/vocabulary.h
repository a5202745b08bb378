#pragma once

#include "calls.h"
#include "model/model.h"

namespace titan::addon {

/// Adds `Vocabulary` of native/chat.ts to an object. `model` throws if none is loaded.
void addVocabularyMethods(Napi::Object object, std::function<std::shared_ptr<Model>()> model);

}  // namespace titan::addon
