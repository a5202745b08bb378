#include "kv-cache.h"

#include "fields.h"

namespace titan::addon {
namespace {

using Info = const Napi::CallbackInfo&;

Result lengthResult(int length) {
  return [length](Napi::Env env) { return Napi::Number::New(env, length); };
}

std::shared_ptr<StateParts> readParts(Field given) {
  auto parts = std::make_shared<StateParts>();
  for (Field part : given.map([](Field item) { return item; })) (*parts)[part["name"]] = part["bytes"].bytes<uint8_t>();
  return parts;
}

/// The buffers take over the parts' memory, which would take long to copy on the event loop.
Napi::Value toParts(Napi::Env env, StateParts& parts) {
  Napi::Array list = Napi::Array::New(env);
  for (auto& [name, bytes] : parts) {
    bytes.reserve(1);  // Node takes a buffer at no address for a detached one
    auto* owned = new std::vector(std::move(bytes));
    Napi::Object part = Napi::Object::New(env);
    part["name"] = name;
    part["bytes"] =
        Napi::Buffer<uint8_t>::New(env, owned->data(), owned->size(), [owned](auto, auto) { delete owned; });
    list.Set(list.Length(), part);
  }
  return list;
}

}  // namespace

void addKvCacheMethods(Napi::Object engine, EngineThread& thread, std::function<KvCache&()> cache) {
  exportFunction(engine, "changeSequence", [&thread, cache](Info info) {
    Field change = info[0];
    int sequence = change["sequence"], source = change["source"], length = change["length"], restore = 0, save = 0;
    change["restore"].into(restore), change["save"].into(save);
    return thread.run(info.Env(), [=, &kv = cache()] {
      if (save > 0) return kv.saveCheckpoint(sequence, save), lengthResult(kv.length(sequence));
      return lengthResult(source == sequence ? kv.rollback(sequence, length, restore)
                                             : kv.copy(source, sequence, length, restore));
    });
  });
  exportFunction(engine, "readSegment", [&thread, cache](Info info) {
    Field range = info[1];
    int sequence = Field(info[0]), from = range["from"], to = range["to"];
    auto checkpoint = range["checkpoint"].present() ? std::optional(range["checkpoint"].as<int>()) : std::nullopt;
    return thread.run(info.Env(), [=, &kv = cache()]() -> Result {
      auto parts = std::make_shared<StateParts>(kv.readSegment(sequence, from, to, checkpoint));
      return [parts](Napi::Env env) { return toParts(env, *parts); };
    });
  });
  exportFunction(engine, "placeSequence", [&thread, cache](Info info) {
    int sequence = Field(info[0]), length = Field(info[1]);
    return thread.run(info.Env(), [=, &kv = cache(), parts = readParts(info[2])]() -> Result {
      return kv.place(sequence, length, *parts), nothing;
    });
  });
  exportFunction(engine, "writeSegment", [&thread, cache](Info info) {
    int sequence = Field(info[0]), from = Field(info[1])["from"], to = Field(info[1])["to"];
    return thread.run(info.Env(), [=, &kv = cache(), parts = readParts(info[2])]() -> Result {
      return kv.writeSegment(sequence, from, to, *parts), nothing;
    });
  });
}

}  // namespace titan::addon
