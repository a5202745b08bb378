#include "bindings.h"
#include "calls.h"
#include "weights/convert.h"
#include "weights/requantize.h"

namespace titan::addon {
namespace {

std::span<uint8_t> bytesOf(Napi::Value value) {
  Napi::Uint8Array array = value.As<Napi::Uint8Array>();
  return {array.Data(), array.ByteLength()};
}

int32_t integerOf(Napi::Value value) { return value.As<Napi::Number>().Int32Value(); }

/// Resolves to a new buffer, which `fill` writes off the event loop while `input` stays alive.
Napi::Promise fillOnPool(Napi::Object input, size_t bytes, std::function<void(std::span<uint8_t>)> fill) {
  auto output = Napi::Buffer<uint8_t>::New(input.Env(), bytes);
  auto result = std::make_shared<Napi::Reference<Napi::Buffer<uint8_t>>>(Napi::Persistent(output));
  return runOnPool(input.Env(), input, [fill, out = bytesOf(output), result]() -> Result {
    fill(out);
    return [result](Napi::Env) { return result->Value(); };
  });
}

Napi::Value quantize(const Napi::CallbackInfo& info) {
  Napi::Object stored = info[0].As<Napi::Object>();
  StoredRows rows{integerOf(stored.Get("columns")), ggml_type(integerOf(stored.Get("floatType"))),
                  bytesOf(stored.Get("values"))};
  if (stored.Get("affine").IsObject()) {
    Napi::Object affine = stored.Get("affine").As<Napi::Object>();
    rows.bits = integerOf(affine.Get("bits"));
    rows.groupSize = integerOf(affine.Get("groupSize"));
    rows.scales = bytesOf(affine.Get("scales"));
    rows.biases = bytesOf(affine.Get("biases"));
  }
  const auto type = ggml_type(integerOf(info[1]));
  return fillOnPool(stored, convertedBytes(rows, type), [=](std::span<uint8_t> out) { convertRows(rows, type, out); });
}

Napi::Value requantizeRows(const Napi::CallbackInfo& info) {
  Napi::Object given = info[0].As<Napi::Object>();
  Requantization job{integerOf(given.Get("columns")), ggml_type(integerOf(given.Get("from"))),
                     ggml_type(integerOf(given.Get("to"))), bytesOf(given.Get("values"))};
  if (given.Get("importance").IsTypedArray()) {
    Napi::Float32Array importance = given.Get("importance").As<Napi::Float32Array>();
    job.importance = {importance.Data(), importance.ElementLength()};
  }
  if (given.Get("threads").IsNumber()) job.threads = integerOf(given.Get("threads"));
  return fillOnPool(given, requantizedBytes(job), [=](std::span<uint8_t> out) { requantize(job, out); });
}

}  // namespace

void bindQuantize(Napi::Object exports) {
  exportFunction(exports, "quantize", quantize);
  exportFunction(exports, "requantize", requantizeRows);
}

}  // namespace titan::addon
