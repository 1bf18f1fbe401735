#pragma once

// Python's two ways to format a string: the operator % and the method format.

#include "data/jinja/builtins.h"

namespace baton::jinja {

// `arguments` is a tuple, a dict or a single value.
Value format_percent(Runtime& runtime, Value pattern, Value arguments);

// The pattern is call.self.
Value format_braces(const Call& call);

}  // namespace baton::jinja
