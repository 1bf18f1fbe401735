#pragma once

// Runs a syntax tree once.

#include <span>
#include <vector>

#include "data/jinja/ast.h"

namespace baton::jinja {

class Interpreter {
 public:
  Interpreter(const Program& program, Runtime& runtime, std::span<const Entry> variables);

  Value run();
  int line() const { return line_; }

 private:
  struct Binding {
    Symbol symbol;
    Value value;
  };

  // The variables of a loop's iteration, a macro's call or a block. They lie in bindings_ from `begin` on.
  struct Scope {
    size_t begin;
    int parent;  // The scope around it in the source, or -1 for the top level.
    int64_t serial;
  };

  // A macro, with the scope in which it was defined.
  struct Macro {
    const Statement* definition;
    int scope;
    int64_t serial;
  };

  enum class Flow { Next, Break, Continue };

  // Statements and scopes, in execute.cpp.
  int innermost() const { return static_cast<int>(scopes_.size()) - 1; }
  void open_scope(int parent);
  void close_scope();
  Value look_up(Symbol symbol);
  void bind(Symbol symbol, Value value);
  void assign(const Expression& target, Value value);
  void write(Value value);
  Flow execute(const Block& block);
  Flow execute(const Statement& statement);
  Flow execute_scoped(const Block& block);
  Flow execute_for(const Statement& loop);
  bool admits(const Statement& loop, Value item);
  Flow execute_capture(const Statement& capture);
  Flow execute_with(const Statement& with);
  Value define_macro(const Statement& definition);
  Value call_macro(const Macro& macro, const Call& call);
  void bind_parameters(const Statement& definition, const Call& call);

  // Expressions, in evaluate.cpp.
  Value evaluate(const Expression& expression) {
    runtime_.step();
    if (expression.type == ExpressionType::Constant) return expression.value;
    return expression.type == ExpressionType::Variable ? look_up(expression.symbol)
                                                       : evaluate_compound(expression);
  }
  Value evaluate_compound(const Expression& expression);
  Value evaluate_container(const Expression& expression);
  Value evaluate_comparison(const Expression& expression);
  Value evaluate_call(const Expression& expression, const Value* caller = nullptr);
  Value evaluate_callee(const Expression& expression);

  const Program& program_;
  Runtime& runtime_;
  std::vector<Value> top_level_;  // By symbol.
  std::vector<Binding> bindings_;
  std::vector<Scope> scopes_;
  int64_t scopes_opened_ = 0;
  int32_t unlabelled_iterations_ = 0;
  StringBuilder* output_ = nullptr;
  Value captured_;
  bool generating_ = false;
  int line_ = 1;
};

}  // namespace baton::jinja
