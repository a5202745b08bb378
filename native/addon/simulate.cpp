// `Simulator` of native/simulator.ts. The work reads the trace's own arrays, off the event loop.
#include "bindings.h"
#include "cache.h"
#include "predictor-fields.h"
#include "simulate/fit.h"
#include "simulate/recall.h"
#include "simulate/simulation.h"

namespace titan::addon {
namespace {

using Info = const Napi::CallbackInfo&;

/// The readers of trace files say where a fault is. This only keeps a slip of theirs from reading out of bounds.
void check(const Trace& trace, const Trace::Prompt& prompt) {
  size_t rows = prompt.tokens() * trace.layers;
  bool sound = rows > 0 && trace.k > 0 && prompt.group < trace.groups && prompt.topk.size() == rows * trace.k &&
               (prompt.probs.empty() || prompt.probs.size() == rows * trace.experts);
  for (size_t row = 0; sound && row < rows; row++) {
    for (uint16_t expert : trace.chosen(prompt, row / trace.layers, row % trace.layers))
      sound &= expert < trace.experts;
  }
  if (!sound) throw Error("internal", "a trace does not have the shape that it states");
}

Trace readTrace(Field given) {
  Trace trace{given["layers"], given["experts"], given["k"], given["groups"]};
  trace.prompts = given["prompts"].map([](Field prompt) {
    return Trace::Prompt{prompt["flags"].view<uint8_t>(), prompt["topk"].view<uint16_t>(),
                         prompt["guesses"].view<uint16_t>(), prompt["probs"].view<float>(), prompt["group"]};
  });
  for (const Trace::Prompt& prompt : trace.prompts) check(trace, prompt);
  return trace;
}

Scenario::Node readNode(Field node, bool servesAll) {
  Field timing = node["timing"];
  auto readExpert = [](Field expert) {
    return NodeTiming::Expert{expert["transferMs"], expert["computeMs"], expert["rowMs"]};
  };
  return {node["layers"].map(readLayer),
          readCacheOptions(node["cache"], servesAll),
          {timing["experts"].map(readExpert), timing["readsPerExpert"], timing["latencyMs"], timing["interference"],
           timing["waveMs"]},
          node["filled"],
          node["callMs"],
          node["linkMsPerByte"]};
}

Scenario readScenario(Field given) {
  int count = 0;
  return {given["nodes"].map([&](Field node) { return readNode(node, count++ == 0); }),
          given["blocks"].map([](Field block) {
            return Scenario::Block{block["denseMs"], block["denseRowMs"], block["owners"].list<int>(), block["host"]};
          }),
          readPredictor(given["predictor"]),
          given["stepMs"],
          given["guessMs"],
          given["sendMs"],
          given["rowBytes"],
          given["answerRowBytes"],
          given["answerPairBytes"],
          given["stageRowBytes"],
          given["warm"]};
}

Napi::Object toTally(Napi::Env env, const Tally& tally) {
  Napi::Object object = Napi::Object::New(env);
  object["tokens"] = tally.tokens, object["ms"] = tally.ms, object["networkMs"] = tally.networkMs;
  object["wireBytes"] = tally.wireBytes, object["roundTrips"] = tally.roundTrips;
  std::vector<Napi::Object> nodes;
  for (const Counters& counters : tally.nodes) nodes.push_back(toObject(env, counters));
  object["nodes"] = toArray(env, nodes);
  return object;
}

Napi::Value replay(Info info) {
  auto work = [trace = readTrace(info[0]), scenario = readScenario(info[1])]() -> Result {
    return [tallies = simulate(trace, scenario)](Napi::Env env) {
      std::vector<Napi::Object> groups;
      for (const auto& [prefill, decode] : tallies) {
        groups.push_back(Napi::Object::New(env));
        groups.back()["prefill"] = toTally(env, prefill), groups.back()["decode"] = toTally(env, decode);
      }
      return toArray(env, groups);
    };
  };
  return runOnPool(info.Env(), info[0].As<Napi::Object>(), work);
}

Napi::Value judgePredictor(Info info) {
  auto work = [trace = readTrace(info[0]), spec = readPredictor(info[1]),
               widths = Field(info[2]).list<int>()]() -> Result {
    std::vector<double> values;
    for (auto [right, guessed, used] : countGuesses(trace, spec, widths))
      values.insert(values.end(), {right, guessed, used});
    return [values](Napi::Env env) { return toTypedArray(env, values); };
  };
  return runOnPool(info.Env(), info[0].As<Napi::Object>(), work);
}

Napi::Value fitTables(Info info) {
  auto fit = Field(info[1]).as<std::string>() == "probe" ? fitProbe : fitTransitions;
  auto work = [trace = readTrace(info[0]), fit, depth = Field(info[2]).as<size_t>()]() -> Result {
    std::vector<float> weights;
    for (size_t source = 0; source + depth < trace.layers; source++) {
      std::vector<float> table = fit(trace, source, source + depth);
      weights.insert(weights.end(), table.begin(), table.end());
    }
    return [weights](Napi::Env env) { return toTypedArray(env, weights); };
  };
  return runOnPool(info.Env(), info[0].As<Napi::Object>(), work);
}

}  // namespace

void bindSimulator(Napi::Object exports) {
  exportFunction(exports, "replay", replay);
  exportFunction(exports, "judgePredictor", judgePredictor);
  exportFunction(exports, "fitTables", fitTables);
}

}  // namespace titan::addon
