#pragma once

#include <napi.h>

#include <exception>
#include <functional>

namespace titan::addon {

/// A JavaScript error with the `code` of the engine's error.
Napi::Error toJsError(Napi::Env env, std::exception_ptr thrown);

/// Runs `body`, and turns what it throws into a JavaScript exception.
template <typename Body>
auto guarded(Napi::Env env, Body&& body) {
  try {
    return body();
  } catch (const Napi::Error&) {
    throw;
  } catch (...) {
    throw toJsError(env, std::current_exception());
  }
}

void exportFunction(Napi::Object exports, const char* name, Napi::Value (*function)(const Napi::CallbackInfo&));

/// Work runs off the event loop, and returns the function that makes its JavaScript result back on it.
using Result = std::function<Napi::Value(Napi::Env)>;
using Work = std::function<Result()>;

/// Runs short work on libuv's pool. `keep` stays referenced until it ends, so the work may use its buffers.
Napi::Promise runOnPool(Napi::Env env, Napi::Object keep, Work work);

}  // namespace titan::addon
