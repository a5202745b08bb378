#pragma once

#include <chrono>

namespace titan {

using Milliseconds = std::chrono::duration<double, std::milli>;

inline double nowMs() { return Milliseconds(std::chrono::steady_clock::now().time_since_epoch()).count(); }

}  // namespace titan
