#pragma once

// What one rendering of a template may cost.

#include <cstddef>
#include <cstdint>

namespace baton::jinja {

struct Limits {
  int64_t steps = 50'000'000;  // A step is one expression or statement, one item, or eight bytes read.
  size_t memory = size_t{256} << 20;
  size_t string_size = size_t{32} << 20;  // The output is a string too. A Value holds less than 128 MiB.
};

// Of expressions, statements, macro calls and values, all together, while a template runs.
inline constexpr int kMaxDepth = 1000;

}  // namespace baton::jinja
