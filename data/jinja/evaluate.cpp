// The interpreter's expressions.

#include <array>

#include "base/wording.h"
#include "data/jinja/interpreter.h"

namespace baton::jinja {

Value Interpreter::evaluate_compound(const Expression& expression) {
  const Runtime::Level level(runtime_);
  line_ = expression.line;
  const auto operand = [&](size_t index) { return evaluate(*expression.operands[index]); };
  switch (expression.type) {
    case ExpressionType::Attribute:
      return attribute(runtime_, operand(0), expression.value, expression.method);
    case ExpressionType::Subscript: {
      const Value object = operand(0);
      return subscript(runtime_, object, operand(1));
    }
    case ExpressionType::Slice: {
      const std::array values = {operand(0), operand(1), operand(2), operand(3)};
      return slice(runtime_, values[0], values[1], values[2], values[3]);
    }
    case ExpressionType::Call:
    case ExpressionType::Filter:
    case ExpressionType::Test:
      return evaluate_call(expression);
    case ExpressionType::Captured:
      return captured_;
    case ExpressionType::Not:
      return Value::boolean(!truthy(operand(0)));
    case ExpressionType::Minus:
    case ExpressionType::Plus: {
      const Value number = operand(0);
      if (!number.is_number()) wrong_type(number, "have a sign");
      const int sign = expression.type == ExpressionType::Minus ? -1 : 1;
      return calculate(runtime_, Operator::Multiply, number, Value::integer(sign));
    }
    case ExpressionType::And:
    case ExpressionType::Or: {
      const Value left = operand(0);
      return truthy(left) == (expression.type == ExpressionType::Or) ? left : operand(1);
    }
    case ExpressionType::Arithmetic: {
      const Value left = operand(0);
      return calculate(runtime_, expression.operators[0], left, operand(1));
    }
    case ExpressionType::Comparison:
      return evaluate_comparison(expression);
    case ExpressionType::Conditional:
      return operand(truthy(operand(0)) ? 1 : 2);
    default:
      return evaluate_container(expression);
  }
}

Value Interpreter::evaluate_container(const Expression& expression) {
  const std::vector<const Expression*>& operands = expression.operands;
  if (expression.type == ExpressionType::Dict) {
    Dict* dict = runtime_.make(Dict{});
    for (size_t i = 0; i < operands.size(); i += 2) {
      const Value key = evaluate(*operands[i]);
      dict->set(runtime_, key, evaluate(*operands[i + 1]));
    }
    return {Kind::Dict, dict};
  }
  Array<Value> items;
  items.reserve(runtime_, operands.size());
  for (const Expression* item : operands) items.push(runtime_, evaluate(*item));
  return Value::list(items, expression.type == ExpressionType::List ? Kind::List : Kind::Tuple);
}

Value Interpreter::evaluate_comparison(const Expression& expression) {
  Value left = evaluate(*expression.operands[0]);
  for (size_t i = 0; i < expression.operators.size(); ++i) {
    const Value right = evaluate(*expression.operands[i + 1]);
    if (!compare(runtime_, expression.operators[i], left, right)) return Value::boolean(false);
    left = right;
  }
  return Value::boolean(true);
}

Value Interpreter::evaluate_callee(const Expression& expression) {
  if (expression.type != ExpressionType::Attribute) return evaluate(expression);
  const Value object = evaluate(*expression.operands[0]);
  const Value callee = attribute(runtime_, object, expression.value, expression.method);
  if (!callee.is(Kind::Undefined)) return callee;
  const std::string name = excerpt(expression.value.view());
  if (expression.method != nullptr && expression.method->changes(object)) {
    throw InputError("the method '{}' changes a {}, which a template may not do", name, type_name(object));
  }
  throw InputError("the method '{}' is not supported for a value of type {}", name, type_name(object));
}

Value Interpreter::evaluate_call(const Expression& expression, const Value* caller) {
  const bool is_call = expression.type == ExpressionType::Call;
  const Value first = is_call ? evaluate_callee(*expression.operands[0]) : evaluate(*expression.operands[0]);

  std::array<Value, 3> few;  // Most calls have so few arguments that they need no room in the arena.
  Array<Value> positional{few.data(), 0, few.size()};
  Array<Entry> keywords;
  for (const Expression* argument : std::span(expression.operands).subspan(1)) {
    if (argument->type == ExpressionType::Keyword) {
      keywords.push(runtime_, {argument->value, evaluate(*argument->operands[0])});
    } else if (argument->type == ExpressionType::Splat) {
      positional.append(runtime_, elements(runtime_, evaluate(*argument->operands[0])));
    } else if (argument->type == ExpressionType::DoubleSplat) {
      const Value dict = evaluate(*argument->operands[0]);
      if (!dict.is(Kind::Dict)) wrong_type(dict, "follow **");
      for (const Entry& entry : dict.object<Dict>().entries) {
        if (!entry.key.is_string()) wrong_type(entry.key, "name an argument");
        keywords.push(runtime_, entry);
      }
    } else {
      positional.push(runtime_, evaluate(*argument));
    }
  }
  if (caller != nullptr) keywords.push(runtime_, {Value::borrow(runtime_, "caller"), *caller});

  line_ = expression.line;
  Call call{runtime_, expression.value.view(), first, positional, keywords};
  if (!is_call) {
    if (expression.builtin != nullptr) return expression.builtin(call);
    unknown_builtin(expression.type == ExpressionType::Test ? "test" : "filter", call.name);
  }
  if (first.is(Kind::Macro)) return call_macro(first.object<Macro>(), call);
  if (!first.is(Kind::Function)) wrong_type(first, "be called");
  const Function& function = first.object<Function>();
  call.name = function.name;
  call.self = function.self;
  return function.body(call);
}

}  // namespace baton::jinja
