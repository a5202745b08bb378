#include "routing.h"

#include "calls.h"
#include "predictor-fields.h"

namespace titan::addon {

RoutingOptions readRoutingOptions(Field given) {
  return {readPredictor(given["predictor"]), given["bias"], given["keep"], given["recordedGuesses"]};
}

void addRoutingMethods(Napi::Object engine, EngineThread& thread, std::function<Routing&()> routing) {
  using Info = const Napi::CallbackInfo&;
  exportFunction(engine, "useRemoteResidency", [routing, &thread](Info info) {
    std::span<const uint32_t> given = Field(info[0]).view<uint32_t>();
    return thread.run(info.Env(), [&self = routing(), ids = std::vector(given.begin(), given.end())]() -> Result {
      self.useRemoteResidency(ids);
      return nothing;
    });
  });
  exportFunction(engine, "takeRouting", [routing, &thread](Info info) {
    return thread.run(info.Env(), [&self = routing()]() -> Result {
      return [recorded = self.takeRecorded()](Napi::Env env) {
        std::vector<Napi::Object> layers;
        for (const RouteRecorder::Rows& rows : recorded) {
          Napi::Object layer = layers.emplace_back(Napi::Object::New(env));
          layer["topk"] = toTypedArray(env, rows.topk), layer["guesses"] = toTypedArray(env, rows.guesses);
          layer["probs"] = toTypedArray(env, rows.probs);
        }
        return toArray(env, layers);
      };
    });
  });
}

}  // namespace titan::addon
