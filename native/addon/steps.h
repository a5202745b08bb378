#pragma once

#include "block/layer.h"
#include "fields.h"

namespace titan::addon {

inline Program readSteps(Field steps) {
  return steps.map([](Field step) {
    return Step{Op(step["op"].as<uint32_t>()), step["a"], step["b"], step["arg"], step["alpha"], step["beta"]};
  });
}

inline Napi::Array toSteps(Napi::Env env, const Program& program) {
  std::vector<Napi::Object> steps;
  for (const Step& step : program) {
    Napi::Object& object = steps.emplace_back(Napi::Object::New(env));
    object["op"] = uint32_t(step.op), object["a"] = step.a, object["b"] = step.b;
    object["arg"] = step.arg, object["alpha"] = step.alpha, object["beta"] = step.beta;
  }
  return toArray(env, steps);
}

}  // namespace titan::addon
