#pragma once

// Builds the syntax tree by recursive descent, with Jinja's grammar and precedence.

#include <initializer_list>
#include <string_view>
#include <vector>

#include "data/jinja/ast.h"
#include "data/jinja/lexer.h"

namespace baton::jinja {

class Parser {
 public:
  // `line` follows the progress, so after an InputError it says where the fault is.
  Parser(std::vector<Token> tokens, Program& program, int& line)
      : tokens_(std::move(tokens)), program_(program), line_(line) {}

  void parse();

 private:
  using Words = std::initializer_list<std::string_view>;

  // Holds one level of nesting while it lives.
  class Nesting {
   public:
    explicit Nesting(int& depth);
    Nesting(const Nesting&) = delete;
    ~Nesting() { --depth_; }

   private:
    int& depth_;
  };

  // Tokens. A word is a name or punctuation.
  const Token& peek(size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }
  const Token& take();
  bool at(std::string_view word, size_t ahead = 0) const;
  bool skip(std::string_view word);
  void expect(std::string_view word);
  std::string_view expect_name();
  [[noreturn]] void unexpected(std::string_view wanted);
  // Whether a list with commas has another item before `closing`. If not, skips that.
  bool has_item(bool first, std::string_view closing);

  // Statements, in parse_statements.cpp. A body ends before the name of one of the tags `ends`.
  Statement& new_statement(StatementType type);
  Block statements(Words ends);
  Block body(Words ends);
  Block closed_body(std::string_view end);
  Block function_body(Statement& function, std::string_view end);
  const Statement& statement();
  const Statement& if_statement();
  const Statement& for_statement();
  const Statement& set_statement();
  const Statement& with_statement();
  const Statement& call_statement();
  const Expression* target(bool may_be_attribute = false);
  std::vector<Parameter> signature();

  // Expressions, in parse_expressions.cpp, from the loosest binding to the tightest.
  Expression* node(ExpressionType type, std::vector<const Expression*> operands = {});
  const Expression* constant(Value value);
  Value string_value(std::string_view text);
  const Expression* variable(std::string_view name);
  const Expression* tuple(bool with_conditional = true);
  const Expression* expression();
  const Expression* disjunction();
  const Expression* conjunction();
  const Expression* negation();
  const Expression* comparison();
  const Expression* arithmetic(int precedence = 0);
  const Expression* unary(bool with_filters = true);
  const Expression* filter(const Expression* subject);
  const Expression* test(const Expression* subject);
  Expression* builtin_call(ExpressionType type, const Expression* subject);
  const Expression* postfix(const Expression* object);
  const Expression* subscript_of(const Expression* object);
  const Expression* arguments(Expression* call);
  const Expression* primary();
  const Expression* number();

  std::vector<Token> tokens_;
  size_t next_ = 0;
  Program& program_;
  int& line_;
  int depth_ = 0;
  // Calls of unknown filters and tests. As in Jinja, one under an `if` is an error only when it is reached.
  std::vector<const Expression*> unknown_;
  Statement* loop_ = nullptr;      // The innermost loop.
  Statement* function_ = nullptr;  // The innermost macro or call block.
  bool may_break_ = false;
};

}  // namespace baton::jinja
