#pragma once

#include <string>

#include "peg-parser.h"

namespace titan {

/// A template is rendered in one process and its answer is parsed in another, so the parser travels as text.
/// Only what parsing needs is kept: the loaded parser cannot make a grammar.
std::string saveParser(const common_peg_arena& parser);
common_peg_arena loadParser(const std::string& saved);

/// Only rules can call themselves, so only a parser that has some goes as deep as its input is nested.
bool hasRules(const common_peg_arena& parser);

}  // namespace titan
