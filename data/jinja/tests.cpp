// Jinja's tests, as in `x is string`.

#include "data/jinja/builtins.h"
#include "data/jinja/operators.h"
#include "data/jinja/print.h"

namespace baton::jinja {
namespace tests {
namespace {

template <Kind... kKinds>
Value of_kind(const Call& call) {
  call.bind(0);
  return Value::boolean((call.self.is(kKinds) || ...));
}

Value defined(const Call& call) { return Value::boolean(!truthy(of_kind<Kind::Undefined>(call))); }

template <bool kWanted>
Value is_bool(const Call& call) {
  return Value::boolean(truthy(of_kind<Kind::Bool>(call)) && truthy(call.self) == kWanted);
}

template <Operator kOperator>
Value compared(const Call& call) {
  const auto [other] = call.bind(1, "other");
  return Value::boolean(compare(call.runtime, kOperator, call.self, *other));
}

Value leaves(const Call& call, Value divisor, int64_t remainder) {
  const Value rest = calculate(call.runtime, Operator::Modulo, call.self, divisor);
  return Value::boolean(equal(call.runtime, rest, Value::integer(remainder)));
}

template <int kRemainder>
Value parity(const Call& call) {
  call.bind(0);
  return leaves(call, Value::integer(2), kRemainder);
}

Value divisible(const Call& call) { return leaves(call, *call.bind(1, "num")[0], 0); }

Value same(const Call& call) {
  const Value other = *call.bind(1, "other")[0];
  if (call.self.kind() != other.kind() || other.is(Kind::Undefined)) return Value::boolean(false);
  if (other.is_number() || other.is_string()) return Value::boolean(equal(call.runtime, call.self, other));
  return Value::boolean(call.self.identity() == other.identity() && call.self.size() == other.size());
}

template <bool kUpper>
Value in_case(const Call& call) {
  Call method = call;
  method.self = to_string(call.runtime, call.self);
  return find_method(kUpper ? "isupper" : "islower")->of_string(method);
}

template <Builtin (*kFind)(std::string_view)>
Value names_builtin(const Call& call) {
  call.bind(0);
  call.runtime.step(10);
  return Value::boolean(call.self.is_string() && kFind(call.self.view()) != nullptr);
}

constexpr NamedBuiltin kTable[] = {
    {"defined", defined},
    {"undefined", of_kind<Kind::Undefined>},
    {"none", of_kind<Kind::None>},
    {"boolean", of_kind<Kind::Bool>},
    {"true", is_bool<true>},
    {"false", is_bool<false>},
    {"integer", of_kind<Kind::Int, Kind::LargeInt>},
    {"float", of_kind<Kind::Float>},
    {"number", of_kind<Kind::Bool, Kind::Int, Kind::LargeInt, Kind::Float>},
    {"string", of_kind<Kind::String, Kind::Markup>},
    {"escaped", of_kind<Kind::Markup>},
    {"mapping", of_kind<Kind::Dict>},
    {"sequence",
     of_kind<Kind::Undefined, Kind::String, Kind::Markup, Kind::List, Kind::Tuple, Kind::Range, Kind::Dict>},
    {"iterable", of_kind<Kind::Undefined, Kind::String, Kind::Markup, Kind::List, Kind::Tuple, Kind::Range,
                         Kind::Dict, Kind::View, Kind::Generator, Kind::Loop>},
    {"callable", of_kind<Kind::Undefined, Kind::Loop, Kind::Macro, Kind::Function>},
    {"equalto", compared<Operator::Equal>},
    {"eq", compared<Operator::Equal>},
    {"==", compared<Operator::Equal>},
    {"ne", compared<Operator::NotEqual>},
    {"!=", compared<Operator::NotEqual>},
    {"lessthan", compared<Operator::Less>},
    {"lt", compared<Operator::Less>},
    {"<", compared<Operator::Less>},
    {"le", compared<Operator::LessOrEqual>},
    {"<=", compared<Operator::LessOrEqual>},
    {"greaterthan", compared<Operator::Greater>},
    {"gt", compared<Operator::Greater>},
    {">", compared<Operator::Greater>},
    {"ge", compared<Operator::GreaterOrEqual>},
    {">=", compared<Operator::GreaterOrEqual>},
    {"in", compared<Operator::In>},
    {"sameas", same},
    {"even", parity<0>},
    {"odd", parity<1>},
    {"divisibleby", divisible},
    {"lower", in_case<false>},
    {"upper", in_case<true>},
    {"filter", names_builtin<find_filter>},
    {"test", names_builtin<find_test>},
};

}  // namespace
}  // namespace tests

Builtin find_test(std::string_view name) { return find_builtin(tests::kTable, name); }

}  // namespace baton::jinja
