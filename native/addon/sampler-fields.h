#pragma once

#include "chat/sampler.h"
#include "fields.h"

namespace titan::addon {

// To and from the types of native/chat.ts.
SamplerOptions readSampling(Field sampling);
Napi::Object toObject(Napi::Env env, const Constraint& constraint);
/// Sets the fields of `Samples`.
void addSamples(Napi::Object result, const std::vector<Sampled>& samples,
                const std::vector<std::vector<Sampled>>& accepted);

}  // namespace titan::addon
