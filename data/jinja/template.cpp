#include "data/jinja/template.h"

#include "data/jinja/interpreter.h"
#include "data/jinja/parser.h"

namespace baton::jinja {

Template::Template(std::string_view source, std::string name) : name_(std::move(name)) {
  if (source.size() > kMaxSourceSize) {
    throw InputError("{} is longer than {} MiB, which is the limit.", name_, kMaxSourceSize >> 20);
  }
  auto program = std::make_shared<Program>();
  int line = 1;
  try {
    Parser(tokenize(source, line), *program, line).parse();
  } catch (const InputError& error) {
    throw InputError("{}, line {}: {}.", name_, line, error.what());
  }
  program_ = std::move(program);
}

Value Template::render(Runtime& runtime, std::span<const Entry> variables) const {
  Interpreter interpreter(*program_, runtime, variables);
  try {
    return interpreter.run();
  } catch (const InputError& error) {
    throw InputError("{}, line {}: {}.", name_, interpreter.line(), error.what());
  }
}

bool Template::has_generation_blocks() const { return program_->has_generation; }

}  // namespace baton::jinja
