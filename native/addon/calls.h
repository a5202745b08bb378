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

/// Adds a function to an object. It may return nothing.
template <typename Function>
void exportFunction(Napi::Object object, const char* name, Function function) {
  auto call = [function](const Napi::CallbackInfo& info) {
    return guarded(info.Env(), [&] { return function(info); });
  };
  object.Set(name, Napi::Function::New(object.Env(), call, name));
}

/// Work runs off the event loop, and returns the function that makes its JavaScript result back on it.
using Result = std::function<Napi::Value(Napi::Env)>;
using Work = std::function<Result()>;

inline Napi::Value nothing(Napi::Env env) { return env.Undefined(); }

/// Runs short work on libuv's pool. `keep` stays referenced until it ends, so the work may use its buffers.
Napi::Promise runOnPool(Napi::Env env, Napi::Object keep, Work work);

}  // namespace titan::addon
