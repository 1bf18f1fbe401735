#pragma once

// Python's operators, and the ways to look inside a value.

#include <span>

#include "data/jinja/value.h"

namespace baton::jinja {

enum class Operator : uint8_t {
  Add,
  Subtract,
  Multiply,
  Divide,
  FloorDivide,
  Modulo,
  Power,
  Concatenate,
  Equal,
  NotEqual,
  Less,
  LessOrEqual,
  Greater,
  GreaterOrEqual,
  In,
  NotIn,
};

bool truthy(Value value);
bool equal(Runtime& runtime, Value left, Value right);
bool less(Runtime& runtime, Value left, Value right);

// For the operators up to Concatenate, and for those after it.
Value calculate(Runtime& runtime, Operator op, Value left, Value right);
bool compare(Runtime& runtime, Operator op, Value left, Value right);

int64_t length(Runtime& runtime, Value value);

// What a `for` goes through: a string's characters, a dict's keys, and nothing for an undefined value. It
// uses up a generator.
std::span<Value> elements(Runtime& runtime, Value value);

// As in Jinja, value.name looks for a method first, and value[key] for an item first.
struct Method;
Value attribute(Runtime& runtime, Value value, Value name, const Method* method_of_that_name);
Value subscript(Runtime& runtime, Value value, Value key);

// A bound that is left out is None.
Value slice(Runtime& runtime, Value value, Value start, Value stop, Value step);

}  // namespace baton::jinja
