// `Probe` of native/engine.ts: a model's shapes and vocabulary, without its weights.
#include "bindings.h"
#include "session-options.h"
#include "vocabulary.h"

namespace titan::addon {
namespace {

using Info = const Napi::CallbackInfo&;

Napi::Value toProbe(Napi::Env env, std::shared_ptr<Model> loaded) {
  auto slot = std::make_shared<std::shared_ptr<Model>>(std::move(loaded));
  auto model = [slot] { return *slot ? *slot : throw Error("cancelled", "the probe has been closed"); };
  Napi::Object probe = Napi::Object::New(env);
  addVocabularyMethods(probe, model);
  exportFunction(probe, "dispose", [slot](Info) { slot->reset(); });
  exportFunction(probe, "rollsBack",
                 [model](Info info) { return Napi::Boolean::New(info.Env(), model()->rollsBack()); });
  exportFunction(probe, "windowTokens",
                 [model](Info info) { return Napi::Number::New(info.Env(), llama_model_n_swa(model()->get())); });
  exportFunction(probe, "predictMemory", [model](Info info) {
    return runOnPool(info.Env(), Napi::Object::New(info.Env()),
                     [held = model(), context = readContextOptions(info[0])]() -> Result {
                       return [use = held->predictMemory(context)](Napi::Env loop) {
                         Napi::Object result = Napi::Object::New(loop);
                         result["denseBytes"] = double(use.weightBytes);
                         result["kvBytes"] = double(use.kvBytes);
                         result["activationBytes"] = double(use.activationBytes);
                         return result;
                       };
                     });
  });
  exportFunction(probe, "findCuts", [model](Info info) {
    return runOnPool(info.Env(), Napi::Object::New(info.Env()),
                     [held = model(), blocks = Field(info[0]).as<int>()]() -> Result {
                       bool recurrent = llama_model_is_recurrent(held->get()) || llama_model_is_hybrid(held->get());
                       return [cuts = held->findCuts(blocks), recurrent](Napi::Env loop) {
                         Napi::Object result = Napi::Object::New(loop);
                         result["allowed"] = toArray(loop, cuts.allowed), result["splitsSequences"] = recurrent;
                         result["lastEmbeddingReader"] = cuts.lastEmbeddingReader;
                         if (!cuts.refusal.empty()) result["refusal"] = cuts.refusal;
                         return result;
                       };
                     });
  });
  return probe;
}

Napi::Value loadProbe(Info info) {
  ModelOptions options = readModelOptions(info[0]);
  options.weights = ModelOptions::Weights::None;
  return runOnPool(info.Env(), Napi::Object::New(info.Env()), [options]() -> Result {
    static const std::atomic<bool> never = false;
    return [model = std::make_shared<Model>(options, never)](Napi::Env env) { return toProbe(env, model); };
  });
}

}  // namespace

void bindProbe(Napi::Object exports) { exportFunction(exports, "loadProbe", loadProbe); }

}  // namespace titan::addon
