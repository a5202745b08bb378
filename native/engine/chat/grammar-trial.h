#pragma once

#include <string>

#include "llama.h"

namespace titan {

/// Throws if a GBNF grammar is not valid, or would cost too much to follow. The trial itself may crash or never end
/// on a bad enough grammar, so it belongs in a process that can be lost.
void tryGrammar(const llama_vocab* vocabulary, const std::string& grammar);

}  // namespace titan
