#pragma once

// A Jinja template, in the dialect in which transformers renders chat templates. It can reach nothing but its
// variables, and the Runtime bounds its time and memory.

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "data/jinja/value.h"

namespace baton::jinja {

inline constexpr size_t kMaxSourceSize = size_t{1} << 20;

struct Program;

// A failure is an InputError that starts with `name` and the line. Any number of threads may render at once.
class Template {
 public:
  Template(std::string_view source, std::string name);

  // Returns a string that lives as long as `runtime` does. Of two variables of one name, the later holds.
  Value render(Runtime& runtime, std::span<const Entry> variables) const;

  bool has_generation_blocks() const;

 private:
  std::string name_;
  std::shared_ptr<const Program> program_;
};

}  // namespace baton::jinja
