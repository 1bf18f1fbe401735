// The parser's expressions.

#include <charconv>

#include "base/wording.h"
#include "data/jinja/parser.h"

namespace baton::jinja {
namespace {

struct OperatorSyntax {
  std::string_view word;
  Operator op;
  int precedence = 0;
};

constexpr OperatorSyntax kArithmetic[] = {{"+", Operator::Add, 0},         {"-", Operator::Subtract, 0},
                                          {"~", Operator::Concatenate, 1}, {"*", Operator::Multiply, 2},
                                          {"/", Operator::Divide, 2},      {"//", Operator::FloorDivide, 2},
                                          {"%", Operator::Modulo, 2},      {"**", Operator::Power, 3}};

constexpr OperatorSyntax kComparisons[] = {{"==", Operator::Equal},  {"!=", Operator::NotEqual},
                                           {"<", Operator::Less},    {"<=", Operator::LessOrEqual},
                                           {">", Operator::Greater}, {">=", Operator::GreaterOrEqual},
                                           {"in", Operator::In},     {"not", Operator::NotIn}};

}  // namespace

Expression* Parser::node(ExpressionType type, std::vector<const Expression*> operands) {
  return &program_.expressions.emplace_back(Expression{type, line_, std::move(operands)});
}

const Expression* Parser::constant(Value value) {
  Expression* result = node(ExpressionType::Constant);
  result->value = value;
  return result;
}

Value Parser::string_value(std::string_view text) {
  return Value::borrow(program_.constants, program_.strings.emplace_back(text));
}

const Expression* Parser::variable(std::string_view name) {
  Expression* result = node(ExpressionType::Variable);
  result->value = string_value(name);
  result->symbol = program_.symbols.emplace(name, static_cast<Symbol>(program_.symbols.size())).first->second;
  if (function_ != nullptr && result->symbol == kVarargsSymbol) function_->takes_varargs = true;
  if (function_ != nullptr && result->symbol == kKwargsSymbol) function_->takes_kwargs = true;
  return result;
}

const Expression* Parser::tuple(bool with_conditional) {
  const auto item = [&] { return with_conditional ? expression() : disjunction(); };
  const Expression* first = item();
  if (!at(",")) return first;
  Expression* items = node(ExpressionType::Tuple, {first});
  while (skip(",") && !at(")") && !at("}}") && !at("%}")) items->operands.push_back(item());
  return items;
}

const Expression* Parser::expression() {
  const Nesting nesting(depth_);
  const size_t unknown = unknown_.size();
  const Expression* result = disjunction();
  while (skip("if")) {
    const Expression* condition = disjunction();
    result =
        node(ExpressionType::Conditional, {condition, result, skip("else") ? expression() : constant({})});
    unknown_.resize(unknown);
  }
  return result;
}

const Expression* Parser::disjunction() {
  const Expression* left = conjunction();
  while (skip("or")) left = node(ExpressionType::Or, {left, conjunction()});
  return left;
}

const Expression* Parser::conjunction() {
  const Expression* left = negation();
  while (skip("and")) left = node(ExpressionType::And, {left, negation()});
  return left;
}

const Expression* Parser::negation() {
  if (!skip("not")) return comparison();
  const Nesting nesting(depth_);
  return node(ExpressionType::Not, {negation()});
}

const Expression* Parser::comparison() {
  const Expression* first = arithmetic();
  Expression* chain = nullptr;
  while (true) {
    const auto* syntax = std::ranges::find_if(kComparisons, [&](const auto& one) { return at(one.word); });
    if (syntax == std::end(kComparisons)) return chain != nullptr ? chain : first;
    take();
    if (syntax->op == Operator::NotIn) expect("in");
    if (chain == nullptr) chain = node(ExpressionType::Comparison, {first});
    chain->operators.push_back(syntax->op);
    chain->operands.push_back(arithmetic());
  }
}

const Expression* Parser::arithmetic(int precedence) {
  const Expression* left = unary();
  while (true) {
    const auto* syntax = std::ranges::find_if(kArithmetic, [&](const auto& one) { return at(one.word); });
    if (syntax == std::end(kArithmetic) || syntax->precedence < precedence) return left;
    take();
    Expression* result = node(ExpressionType::Arithmetic, {left});
    result->operators = {syntax->op};
    result->operands.push_back(arithmetic(syntax->precedence + 1));
    left = result;
  }
}

const Expression* Parser::unary(bool with_filters) {
  const Expression* result = nullptr;
  if (at("-") || at("+")) {
    const Nesting nesting(depth_);
    Expression* sign = node(take().text == "-" ? ExpressionType::Minus : ExpressionType::Plus);
    sign->operands = {unary(false)};
    result = sign;
  } else {
    result = postfix(primary());
  }
  while (with_filters && (at("|") || at("is"))) result = take().text == "|" ? filter(result) : test(result);
  return result;
}

Expression* Parser::builtin_call(ExpressionType type, const Expression* subject) {
  const std::string_view name = expect_name();
  Expression* call = node(type, {subject});
  call->value = string_value(name);
  call->builtin = type == ExpressionType::Test ? find_test(name) : find_filter(name);
  if (call->builtin == nullptr) unknown_.push_back(call);
  return call;
}

const Expression* Parser::filter(const Expression* subject) {
  Expression* call = builtin_call(ExpressionType::Filter, subject);
  return at("(") ? arguments(call) : call;
}

const Expression* Parser::test(const Expression* subject) {
  const bool negated = skip("not");
  Expression* call = builtin_call(ExpressionType::Test, subject);
  if (at("(")) {
    arguments(call);
  } else if (peek().type == TokenType::Punctuation ? at("[") || at("{")
                                                   : !at("else") && !at("or") && !at("and")) {
    call->operands.push_back(postfix(primary()));
  }
  return negated ? node(ExpressionType::Not, {call}) : call;
}

const Expression* Parser::postfix(const Expression* object) {
  while (true) {
    if (at("(")) {
      object = arguments(node(ExpressionType::Call, {object}));
    } else if (skip("[")) {
      object = subscript_of(object);
    } else if (!skip(".")) {
      return object;
    } else if (peek().type == TokenType::Integer) {
      object = node(ExpressionType::Subscript, {object, number()});
    } else {
      const std::string_view name = expect_name();
      if (loop_ != nullptr && object->type == ExpressionType::Variable && object->symbol == kLoopSymbol) {
        loop_->looks_ahead |=
            name == "last" || name == "length" || name == "nextitem" || name.starts_with("revindex");
      }
      Expression* field = node(ExpressionType::Attribute, {object});
      field->value = string_value(name);
      field->method = find_method(name);
      object = field;
    }
  }
}

const Expression* Parser::subscript_of(const Expression* object) {
  const auto bound = [&] { return at(":") || at("]") ? constant(Value::none()) : expression(); };
  Expression* result = node(ExpressionType::Subscript, {object, at(":") ? bound() : expression()});
  if (skip(":")) {
    result->type = ExpressionType::Slice;
    result->operands.push_back(bound());
    result->operands.push_back(skip(":") ? bound() : constant(Value::none()));
  }
  expect("]");
  return result;
}

const Expression* Parser::arguments(Expression* call) {
  expect("(");
  for (bool first = true; has_item(first, ")"); first = false) {
    if (at("*") || at("**")) {
      const ExpressionType type = take().text == "*" ? ExpressionType::Splat : ExpressionType::DoubleSplat;
      call->operands.push_back(node(type, {expression()}));
    } else if (peek().type == TokenType::Name && at("=", 1)) {
      const Value name = string_value(take().text);
      take();
      Expression* keyword = node(ExpressionType::Keyword, {expression()});
      keyword->value = name;
      call->operands.push_back(keyword);
    } else {
      call->operands.push_back(expression());
    }
  }
  return call;
}

const Expression* Parser::primary() {
  if (skip("true") || skip("True")) return constant(Value::boolean(true));
  if (skip("false") || skip("False")) return constant(Value::boolean(false));
  if (skip("none") || skip("None")) return constant(Value::none());
  if (peek().type == TokenType::Name) return variable(take().text);
  if (peek().type == TokenType::Integer || peek().type == TokenType::Float) return number();
  if (peek().type == TokenType::String) {
    std::string text;
    while (peek().type == TokenType::String) text += take().text;
    return constant(string_value(text));
  }
  if (skip("(")) {
    const Expression* inner = at(")") ? node(ExpressionType::Tuple) : tuple();
    expect(")");
    return inner;
  }
  if (!at("[") && !at("{")) unexpected("an expression");
  const bool is_dict = take().text == "{";
  Expression* container = node(is_dict ? ExpressionType::Dict : ExpressionType::List);
  while (has_item(container->operands.empty(), is_dict ? "}" : "]")) {
    container->operands.push_back(expression());
    if (!is_dict) continue;
    expect(":");
    container->operands.push_back(expression());
  }
  return container;
}

const Expression* Parser::number() {
  const Token& token = take();
  const std::string text = lower_case(token.text);
  const int base = text.starts_with("0x") ? 16 : text.starts_with("0o") ? 8 : text.starts_with("0b") ? 2 : 10;
  const char* end = text.data() + text.size();
  int64_t integer = 0;
  double real = 0;
  const auto read = token.type == TokenType::Float
                        ? std::from_chars(text.data(), end, real)
                        : std::from_chars(text.data() + (base == 10 ? 0 : 2), end, integer, base);
  if (read.ec != std::errc() || read.ptr != end)
    throw InputError("{} is not a number of 64 bits", excerpt(text));
  return constant(token.type == TokenType::Float ? Value::real(real) : Value::integer(integer));
}

}  // namespace baton::jinja
