#include "calls.h"

#include "base/error.h"

namespace titan::addon {
namespace {

class PoolWork : public Napi::AsyncWorker {
 public:
  PoolWork(Napi::Env env, Napi::Object keep, Work work)
      : AsyncWorker(env), deferred(env), keep_(Napi::Persistent(keep)), work_(std::move(work)) {}

  Napi::Promise::Deferred deferred;

 private:
  void Execute() override {
    try {
      result_ = work_();
    } catch (...) {
      thrown_ = std::current_exception();
    }
  }

  void OnOK() override {
    if (thrown_) return deferred.Reject(toJsError(Env(), thrown_).Value());
    deferred.Resolve(result_(Env()));
  }

  Napi::ObjectReference keep_;
  Work work_;
  Result result_;
  std::exception_ptr thrown_;
};

}  // namespace

Napi::Error toJsError(Napi::Env env, std::exception_ptr thrown) {
  auto make = [&](const char* code, const char* message) {
    Napi::Error error = Napi::Error::New(env, message);
    error.Set("code", code);
    return error;
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    return make(error.code(), error.what());
  } catch (const std::bad_alloc&) {
    return make("resource_exhausted", "the engine ran out of memory");
  } catch (const std::exception& error) {
    return make("internal", error.what());
  }
}

Napi::Promise runOnPool(Napi::Env env, Napi::Object keep, Work work) {
  auto* worker = new PoolWork(env, keep, std::move(work));  // deletes itself
  worker->Queue();
  return worker->deferred.Promise();
}

}  // namespace titan::addon
