#include "cache.h"

#include "backend/devices.h"

namespace titan::addon {

Part readPart(Field part) {
  uint32_t type = part["type"];
  if (type >= GGML_TYPE_COUNT) throw Error("unsupported", "there is no tensor type ", type);
  return {ggml_type(type), part["columns"], part["rows"]};
}

Layer readLayer(Field layer) {
  return {layer["index"],
          layer["expertCount"],
          layer["expertsUsed"],
          layer["parts"].map(readPart),
          {},
          layer["experts"].list<int>()};
}

void addHashes(Field layer, std::map<std::pair<int, int>, std::string>& hashes) {
  int index = layer["index"];
  std::vector<int> experts = layer["experts"].list<int>();
  std::vector<std::string> names = layer["hashes"].list<std::string>();
  if (names.size() != experts.size()) throw Error("invalid_input", "layer ", index, " needs a hash for each expert");
  for (size_t i = 0; i < names.size(); i++) hashes[{index, experts[i]}] = names[i];
}

CacheOptions readCacheOptions(Field options, bool servesAll) {
  CacheOptions cache{options["budgetBytes"],   options["policy"],  options["capacity"],
                     options["prefetchWidth"], options["readers"], servesAll};
  options["repack"].into(cache.repack);
  return cache;
}

Napi::Object toObject(Napi::Env env, const Counters& counters) {
  Napi::Object object = Napi::Object::New(env);
  object["expertRows"] = counters.expertRows;
  object["residentHits"] = counters.residentHits;
  object["prefetchHits"] = counters.prefetchHits;
  object["misses"] = counters.misses;
  object["prefetchIssued"] = counters.prefetchIssued;
  object["prefetchUsed"] = counters.prefetchUsed;
  object["prefetchWasted"] = counters.prefetchWasted;
  object["prefetchLate"] = counters.prefetchLate;
  object["prefetchDuplicate"] = counters.prefetchDuplicate;
  object["diskBytes"] = counters.diskBytes;
  object["diskMs"] = counters.diskMs;
  object["stallMs"] = counters.stallMs;
  object["computeMs"] = counters.computeMs;
  object["residentBytes"] = counters.residentBytes;
  return object;
}

void addCacheMethods(Napi::Object object, EngineThread& thread, std::function<ExpertNode&()> node) {
  using Info = const Napi::CallbackInfo&;
  exportFunction(object, "cacheStatus", [node](Info info) {
    ExpertNode::Status status = node().status();
    Napi::Object result = Napi::Object::New(info.Env());
    result["backend"] = backendOf(node().device());
    result["counters"] = toObject(info.Env(), status.counters);
    result["arenaBytes"] = double(status.arenaBytes);
    result["peakBytes"] = double(status.peakBytes);
    result["prefetchWidth"] = status.prefetchWidth;
    result["wantsHints"] = status.wantsHints;
    result["filling"] = status.filling;
    result["holdsAll"] = status.holdsAll;
    return result;
  });
  exportFunction(object, "fill", [node](Info info) {
    Field hotSet = info[0];
    node().fill(hotSet.present() ? hotSet.list<uint32_t>() : std::vector<uint32_t>(), hotSet.present());
  });
  exportFunction(object, "hotSet", [node](Info info) { return toArray(info.Env(), node().hotSet()); });
  exportFunction(object, "auditSlots",
                 [node](Info info) { return Napi::Number::New(info.Env(), node().auditSlots()); });
  exportFunction(object, "shrink", [node, &thread](Info info) {
    return thread.run(info.Env(), [&cache = node(), bytes = Field(info[0]).as<size_t>()]() -> Result {
      cache.shrink(bytes);
      return nothing;
    });
  });
  exportFunction(object, "injectReadFaults", [node](Info info) {
    Field given = info[0];
    ReadFaults faults;
    given["seed"].into(faults.seed);
    given["maxDelayMs"].into(faults.maxDelayMs);
    given["shortShare"].into(faults.shortShare);
    given["failShare"].into(faults.failShare);
    given["refuseUncached"].into(faults.refuseUncached);
    node().injectReadFaults(faults);
  });
}

}  // namespace titan::addon
