// The parser's handling of tokens, and its statements.

#include <utility>

#include "base/wording.h"
#include "data/jinja/parser.h"

namespace baton::jinja {

Parser::Nesting::Nesting(int& depth) : depth_(depth) {
  constexpr int kMaxNesting = 200;
  if (++depth > kMaxNesting)
    throw InputError("it is nested more than {} deep, which is the limit", kMaxNesting);
}

void Parser::parse() {
  program_.body = statements({});
  if (!unknown_.empty()) {
    line_ = unknown_[0]->line;
    unknown_builtin(unknown_[0]->type == ExpressionType::Test ? "test" : "filter", unknown_[0]->value.view());
  }
  program_.globals.resize(program_.symbols.size());
  for (const auto& [name, symbol] : program_.symbols) {
    const Builtin global = find_global(name);
    program_.globals[symbol] = global != nullptr
                                   ? Value(Kind::Function, program_.constants.make(Function{name, global}))
                                   : Value::undefined(string_value(name));
  }
}

const Token& Parser::take() {
  const Token& token = peek();
  line_ = token.line;
  ++next_;
  return token;
}

bool Parser::at(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.type == TokenType::Name || token.type == TokenType::Punctuation) && token.text == word;
}

bool Parser::skip(std::string_view word) {
  if (!at(word)) return false;
  take();
  return true;
}

void Parser::expect(std::string_view word) {
  if (!skip(word)) unexpected(fmt::format("'{}'", word));
}

std::string_view Parser::expect_name() {
  if (peek().type != TokenType::Name) unexpected("a name");
  return take().text;
}

void Parser::unexpected(std::string_view wanted) {
  const Token& token = take();
  if (token.type == TokenType::End) throw InputError("it ends where {} is expected", wanted);
  throw InputError("it has '{}' where {} is expected", excerpt(token.text), wanted);
}

bool Parser::has_item(bool first, std::string_view closing) {
  if (!first && !at(closing) && !skip(",")) unexpected(fmt::format("',' or '{}'", closing));
  return !skip(closing);
}

Statement& Parser::new_statement(StatementType type) {
  return program_.statements.emplace_back(Statement{type, line_});
}

Block Parser::statements(Words ends) {
  const Nesting nesting(depth_);
  Block block;
  while (peek().type != TokenType::End) {
    if (skip("{%")) {
      if (std::ranges::any_of(ends, [&](std::string_view end) { return at(end); })) return block;
      block.push_back(&statement());
      expect("%}");
      continue;
    }
    const Token& token = take();
    Statement& write = new_statement(StatementType::Write);
    write.value = token.type == TokenType::Text ? constant(string_value(token.text)) : tuple();
    if (token.type != TokenType::Text) expect("}}");
    block.push_back(&write);
  }
  if (ends.size() > 0) unexpected(fmt::format("'{}'", ends.end()[-1]));
  return block;
}

Block Parser::body(Words ends) {
  skip(":");
  expect("%}");
  return statements(ends);
}

Block Parser::closed_body(std::string_view end) {
  Block block = body({end});
  take();
  return block;
}

// Jinja makes a function of such a body, so `break` cannot leave it.
Block Parser::function_body(Statement& function, std::string_view end) {
  Statement* const outer = std::exchange(function_, &function);
  const bool could_break = std::exchange(may_break_, false);
  Block block = closed_body(end);
  function_ = outer;
  may_break_ = could_break;
  return block;
}

const Statement& Parser::statement() {
  const std::string_view tag = expect_name();
  if (tag == "if") return if_statement();
  if (tag == "for") return for_statement();
  if (tag == "set") return set_statement();
  if (tag == "with") return with_statement();
  if (tag == "call") return call_statement();
  if (tag == "break" || tag == "continue") {
    if (!may_break_) throw InputError("'{}' is outside a loop", tag);
    return new_statement(tag == "break" ? StatementType::Break : StatementType::Continue);
  }
  if (tag == "macro") {
    Statement& macro = new_statement(StatementType::Macro);
    macro.target = variable(expect_name());
    macro.parameters = signature();
    macro.body = function_body(macro, "endmacro");
    return macro;
  }
  if (tag == "filter") {
    Statement& capture = new_statement(StatementType::Capture);
    capture.value = filter(node(ExpressionType::Captured));
    while (skip("|")) capture.value = filter(capture.value);
    capture.body = closed_body("endfilter");
    return capture;
  }
  if (tag == "generation") {
    program_.has_generation = true;
    Statement& generation = new_statement(StatementType::Generation);
    generation.body = function_body(generation, "endgeneration");
    return generation;
  }
  if (tag.starts_with("end") || tag == "else" || tag == "elif")
    throw InputError("'{}' is out of place", excerpt(tag));
  throw InputError("the tag '{}' is not supported", excerpt(tag));
}

const Statement& Parser::if_statement() {
  Statement& choice = new_statement(StatementType::If);
  const size_t unknown = unknown_.size();
  do {
    const Expression* condition = tuple(false);
    choice.branches.push_back({condition, body({"elif", "else", "endif"})});
  } while (skip("elif"));
  if (skip("else")) choice.otherwise = body({"endif"});
  take();
  unknown_.resize(unknown);
  return choice;
}

const Statement& Parser::for_statement() {
  Statement& loop = new_statement(StatementType::For);
  loop.target = target();
  expect("in");
  loop.value = tuple(false);
  if (skip("if")) loop.condition = expression();
  if (at("recursive")) throw InputError("a 'recursive' loop is not supported");
  Statement* const outer = std::exchange(loop_, &loop);
  const bool could_break = std::exchange(may_break_, true);
  loop.body = body({"else", "endfor"});
  loop_ = outer;
  may_break_ = could_break;
  if (skip("else")) loop.otherwise = body({"endfor"});
  take();
  return loop;
}

const Statement& Parser::set_statement() {
  Statement& set = new_statement(StatementType::Set);
  set.target = target(true);
  if (skip("=")) {
    set.value = tuple();
    return set;
  }
  set.type = StatementType::Capture;
  set.value = node(ExpressionType::Captured);
  while (skip("|")) set.value = filter(set.value);
  set.body = closed_body("endset");
  return set;
}

const Statement& Parser::with_statement() {
  Statement& with = new_statement(StatementType::With);
  while (!at("%}")) {
    if (!with.parameters.empty()) expect(",");
    const Expression* name = target();
    expect("=");
    with.parameters.push_back({name, expression()});
  }
  with.body = closed_body("endwith");
  return with;
}

const Statement& Parser::call_statement() {
  Statement& call = new_statement(StatementType::CallBlock);
  call.target = variable("caller");
  if (at("(")) call.parameters = signature();
  call.value = expression();
  if (call.value->type != ExpressionType::Call) throw InputError("'call' needs the call of a macro");
  call.body = function_body(call, "endcall");
  return call;
}

const Expression* Parser::target(bool may_be_attribute) {
  const Nesting nesting(depth_);
  std::vector<const Expression*> names;
  do {
    if (skip("(")) {
      names.push_back(target());
      expect(")");
      continue;
    }
    names.push_back(variable(expect_name()));
    if (may_be_attribute && skip(".")) {
      Expression* field = node(ExpressionType::Attribute, {names.back()});
      field->value = string_value(expect_name());
      names.back() = field;
    }
  } while (skip(","));
  return names.size() == 1 ? names[0] : node(ExpressionType::Tuple, names);
}

std::vector<Parameter> Parser::signature() {
  std::vector<Parameter> parameters;
  expect("(");
  while (has_item(parameters.empty(), ")")) {
    const Expression* name = variable(expect_name());
    parameters.push_back({name, skip("=") ? expression() : nullptr});
  }
  return parameters;
}

}  // namespace baton::jinja
