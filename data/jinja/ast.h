#pragma once

// The syntax tree of a template. Nothing changes it after parsing.

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "data/jinja/builtins.h"
#include "data/jinja/operators.h"

namespace baton::jinja {

// The number of a variable's name. The names that the interpreter binds itself come first.
using Symbol = int;
inline constexpr Symbol kLoopSymbol = 0;
inline constexpr Symbol kCallerSymbol = 1;
inline constexpr Symbol kVarargsSymbol = 2;
inline constexpr Symbol kKwargsSymbol = 3;

// The comments list each type's operands. `value` holds a constant, or a name as a string.
enum class ExpressionType : uint8_t {
  Constant,
  Variable,
  List,         // items...
  Tuple,        // items...
  Dict,         // key, value, key, value...
  Attribute,    // object
  Subscript,    // object, key
  Slice,        // object, start, stop, step
  Call,         // callee, arguments...
  Filter,       // subject, arguments...
  Test,         // subject, arguments...
  Keyword,      // value; an argument with a name
  Splat,        // list; *arguments
  DoubleSplat,  // dict; **arguments
  Captured,     // the text of the block that a filter is applied to
  Not,          // operand
  Minus,        // operand
  Plus,         // operand
  And,          // left, right
  Or,           // left, right
  Arithmetic,   // left, right
  Comparison,   // two or more, with one of `operators` between each pair
  Conditional,  // condition, if true, if false
};

struct Expression {
  ExpressionType type;
  int line;
  std::vector<const Expression*> operands;
  std::vector<Operator> operators;
  Value value;
  Symbol symbol = 0;
  Builtin builtin = nullptr;       // Of a filter or test.
  const Method* method = nullptr;  // The methods that have an attribute's name.
};

struct Statement;
using Block = std::vector<const Statement*>;

enum class StatementType : uint8_t {
  Write,  // {{ value }}, and plain text
  If,     // `branches`, then `otherwise`
  For,    // for target in value if condition: body, else otherwise
  Break,
  Continue,
  Set,         // set target = value
  Capture,     // value is an expression of Captured, the text of `body`. It is set to any target, or written.
  With,        // with parameters: body
  Macro,       // macro target(parameters): body
  CallBlock,   // call(parameters) value: body
  Generation,  // body
};

struct Branch {
  const Expression* condition;
  Block body;
};

struct Parameter {
  const Expression* target;
  const Expression* value;  // A macro's default, which may be null.
};

struct Statement {
  StatementType type;
  int line;
  const Expression* target = nullptr;
  const Expression* value = nullptr;
  const Expression* condition = nullptr;
  Block body;
  Block otherwise;
  std::vector<Branch> branches;
  std::vector<Parameter> parameters;
  bool looks_ahead = false;  // A loop's body asks for loop.last or the like.
  bool takes_varargs = false;
  bool takes_kwargs = false;
};

struct Program {
  Block body;
  std::map<std::string, Symbol, std::less<>> symbols = {{"loop", kLoopSymbol},
                                                        {"caller", kCallerSymbol},
                                                        {"varargs", kVarargsSymbol},
                                                        {"kwargs", kKwargsSymbol}};
  std::vector<Value> globals;  // By symbol: a global function, or undefined.
  bool has_generation = false;

  // What the tree points into.
  std::deque<Expression> expressions;
  std::deque<Statement> statements;
  std::deque<std::string> strings;
  Runtime constants{};
};

}  // namespace baton::jinja
