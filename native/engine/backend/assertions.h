#pragma once

#include <string>

namespace titan {

/// llama.cpp checks a model's numbers with assertions, which end the process. While one of these lives, an assertion
/// on its thread throws instead. Use it only around calls that catch exceptions, as those that load a model and make
/// a context do. A back end's own assertions still end the process, since its code may hold locks.
class CaughtAssertions {
 public:
  CaughtAssertions();
  ~CaughtAssertions();
  CaughtAssertions(const CaughtAssertions&) = delete;

  /// Throws if an assertion has failed.
  void check() const;

 private:
  static void onAbort(const char* message);

  std::string failure_;
};

}  // namespace titan
