#include "chat/saved-parser.h"

#include <iomanip>
#include <sstream>

#include "base/error.h"

namespace titan {
namespace {

/// Visits the members of any kind of node, or of a range of characters. Reading and writing share this one list.
template <typename Node, typename Visit>
void forMembers(Node& node, Visit& visit) {
  if constexpr (requires { node.child; }) visit(node.child);
  if constexpr (requires { node.children; }) visit(node.children);
  if constexpr (requires { node.literal; }) visit(node.literal);
  if constexpr (requires { node.min_count; }) visit(node.min_count);
  if constexpr (requires { node.max_count; }) visit(node.max_count);
  if constexpr (requires { node.ranges; }) visit(node.ranges);
  if constexpr (requires { node.negated; }) visit(node.negated);
  if constexpr (requires { node.start; }) visit(node.start);
  if constexpr (requires { node.end; }) visit(node.end);
  if constexpr (requires { node.delimiter; }) visit(node.delimiter);
  if constexpr (requires { node.delimiters; }) visit(node.delimiters);
  if constexpr (requires { node.name; }) visit(node.name);
  if constexpr (requires { node.tag; }) visit(node.tag);
}

struct Writer {
  std::ostringstream text;

  template <typename Value>
  void operator()(const Value& value) {
    if constexpr (std::is_integral_v<Value>) {
      text << int64_t(value) << ' ';
    } else if constexpr (std::is_same_v<Value, std::string>) {
      text << std::quoted(value) << ' ';
    } else if constexpr (requires { value.size(); }) {
      (*this)(value.size());
      for (const auto& item : value) (*this)(item);
    } else {
      forMembers(value, *this);
    }
  }
};

struct Reader {
  std::istringstream text;

  int64_t number() {
    int64_t value;
    if (!(text >> value)) throw Error("invalid_input", "the answer's parser is damaged");
    return value;
  }

  template <typename Value>
  void operator()(Value& value) {
    if constexpr (std::is_integral_v<Value>) {
      value = Value(number());
    } else if constexpr (std::is_same_v<Value, std::string>) {
      text >> std::quoted(value);
    } else if constexpr (requires { value.size(); }) {
      for (int64_t left = number(); left > 0; left--) (*this)(value.emplace_back());
    } else {
      forMembers(value, *this);
    }
  }
};

template <size_t kFirst = 0>
common_peg_parser_variant emptyNode(size_t kind) {
  if constexpr (kFirst == std::variant_size_v<common_peg_parser_variant>) {
    throw Error("invalid_input", "the answer's parser is damaged");
  } else {
    return kind == kFirst ? common_peg_parser_variant(std::in_place_index<kFirst>) : emptyNode<kFirst + 1>(kind);
  }
}

}  // namespace

std::string saveParser(const common_peg_arena& parser) {
  Writer write;
  write(parser.size());
  write(parser.root());
  for (size_t id = 0; id < parser.size(); id++) {
    write(parser.get(id).index());
    std::visit(write, parser.get(id));
  }
  return write.text.str();
}

common_peg_arena loadParser(const std::string& saved) {
  Reader read{std::istringstream(saved)};
  // Only a builder can add nodes, so it adds empty ones, which are then replaced.
  common_peg_parser_builder builder;
  for (int64_t left = read.number(); left > 0; left--) builder.eps();
  common_peg_arena parser = builder.build();
  parser.set_root(common_peg_parser_id(read.number()));
  for (size_t id = 0; id < parser.size(); id++) {
    parser.get(id) = emptyNode(size_t(read.number()));
    std::visit(read, parser.get(id));
  }
  return parser;
}

bool hasRules(const common_peg_arena& parser) {
  for (size_t id = 0; id < parser.size(); id++) {
    if (std::holds_alternative<common_peg_rule_parser>(parser.get(id))) return true;
  }
  return false;
}

}  // namespace titan
