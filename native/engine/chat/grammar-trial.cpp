#include "chat/grammar-trial.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <random>
#include <utility>

#include "base/error.h"
#include "llama-grammar.h"

namespace titan {
namespace {

/// llama.cpp recurses this deep on a thread whose stack is 512 KB on macOS.
constexpr int kMaxDepth = 400;
/// Readings of the text so far that are alive at once. An enum has one for each of its values.
constexpr size_t kMaxReadings = 4096;
constexpr int kWalks = 8, kWalkLength = 96;

bool endsChoice(const llama_grammar_element& element) {
  return element.type == LLAMA_GRETYPE_END || element.type == LLAMA_GRETYPE_ALT;
}

/// Finds left recursion behind rules that may match nothing. llama.cpp misses some, and then allocates without end.
/// A rule that comes back to itself with nothing left to match, as in `(a?)+`, is harmless.
class LeftEdges {
 public:
  explicit LeftEdges(const llama_grammar_rules& rules) : rules_(rules), states_(rules.size()) {
    for (size_t rule = 0; rule < rules.size(); rule++) visit(rule, 0, 0);
  }

 private:
  struct Found {
    bool mayBeEmpty = false;
    /// The depth of the outermost rule under way that it came back to.
    int loopsTo = kMaxDepth + 1;
  };
  struct State {
    bool open = false;
    int depth, pending;
    std::optional<Found> found;
  };

  /// `pending` counts the enclosing rules that have more to match after this one.
  Found visit(size_t rule, int depth, int pending) {
    State& state = states_[rule];
    if (state.found) return *state.found;
    if (state.open && pending > state.pending) throw Error("invalid_input", "a rule or schema starts with itself");
    if (state.open) return {false, state.depth};
    if (depth > kMaxDepth) throw Error("invalid_input", "rules nest more than ", kMaxDepth, " deep");
    state = {true, depth, pending};
    Found found;
    bool emptySoFar = true;
    for (const llama_grammar_element& element : rules_[rule]) {
      if (endsChoice(element)) {
        found.mayBeEmpty |= std::exchange(emptySoFar, true);
      } else if (emptySoFar && element.type == LLAMA_GRETYPE_RULE_REF) {
        Found inner = visit(element.value, depth + 1, pending + !endsChoice((&element)[1]));
        emptySoFar = inner.mayBeEmpty, found.loopsTo = std::min(found.loopsTo, inner.loopsTo);
      } else {
        emptySoFar = false;
      }
    }
    state.open = false;
    // Inside a loop, the answer depends on the way in.
    if (found.loopsTo >= depth) state.found = Found{found.mayBeEmpty};
    return found;
  }

  const llama_grammar_rules& rules_;
  std::vector<State> states_;
};

/// Writes some text that the grammar allows, to see whether its readings multiply.
void walk(llama_grammar& grammar, std::minstd_rand& random) {
  for (int i = 0; i < kWalkLength && !grammar.stacks.empty(); i++) {
    if (grammar.stacks.size() > kMaxReadings)
      throw Error("invalid_input", "it allows more than ", kMaxReadings, " readings of one text");
    const llama_grammar_stack& stack = grammar.stacks[random() % grammar.stacks.size()];
    if (stack.empty()) continue;
    llama_grammar_accept(&grammar, stack.back()->type == LLAMA_GRETYPE_CHAR ? stack.back()->value : 'e');
  }
}

}  // namespace

void tryGrammar(const llama_vocab* vocabulary, const std::string& text) try {
  llama_grammar_parser parser(vocabulary);
  if (!parser.parse(text.c_str())) throw Error("invalid_input", "it is not valid GBNF, or repeats something too often");
  LeftEdges check(parser.rules);
  std::unique_ptr<llama_grammar, decltype(&llama_grammar_free_impl)> grammar(
      llama_grammar_init_impl(vocabulary, text.c_str(), "root", false, nullptr, 0, nullptr, 0),
      llama_grammar_free_impl);
  if (!grammar) throw Error("invalid_input", "it has no rule named root");
  std::minstd_rand random;
  const llama_grammar_stacks start = grammar->stacks;
  for (int i = 0; i < kWalks; i++) grammar->stacks = start, walk(*grammar, random);
} catch (const std::exception& error) {
  throw Error("invalid_input", "cannot follow this grammar or schema: ", error.what());
}

}  // namespace titan
