#include "data/jinja/value.h"

#include <array>

#include "base/wording.h"
#include "data/jinja/operators.h"

namespace baton::jinja {

Value Value::borrow(Runtime& runtime, std::string_view bytes, int32_t origin) {
  runtime.check_string_size(bytes.size());
  const auto size = static_cast<uint32_t>(bytes.size());
  const Text text{.bytes = {const_cast<char*>(bytes.data()), size, 0},
                  .spans = {runtime.make(Span{size, {.origin = origin}}), 1, 0}};
  return {Kind::String, runtime.make(text), size};
}

const Value* Dict::find(Runtime& runtime, std::string_view key) const {
  runtime.read(entries.size * (2 + key.size() / 8));
  for (const Entry& entry : entries) {
    if (entry.key.size() == key.size() && entry.key.is_string() && entry.key.view() == key) {
      return &entry.value;
    }
  }
  return nullptr;
}

const Value* Dict::find(Runtime& runtime, Value key) const {
  if (key.is_string()) return find(runtime, key.view());
  for (const Entry& entry : entries) {
    if (equal(runtime, entry.key, key)) return &entry.value;
  }
  return nullptr;
}

void Dict::set(Runtime& runtime, Value key, Value value) {
  if (key.is(Kind::List) || key.is(Kind::Dict)) wrong_type(key, "be a key");
  if (const Value* old = find(runtime, key)) {
    *const_cast<Value*>(old) = value;
  } else {
    entries.push(runtime, {key, value});
  }
}

StringBuilder::StringBuilder(Runtime& runtime, Value start, size_t more) : runtime_(runtime) {
  Text* text = start.size() == 0 ? nullptr : &start.object<Text>();
  if (text != nullptr && text->bytes.capacity != 0 && start.offset_ + start.size() == text->bytes.size) {
    text_ = text;
    begin_ = start.offset_;
    return;
  }
  runtime.check_string_size(start.size() + more);
  constexpr size_t kSpare = 32;  // Most sums go on with a short literal.
  text_ = runtime.make(Text{});
  text_->bytes.reserve(runtime, start.size() + more + kSpare);
  append(start);
}

void StringBuilder::append(std::string_view bytes, Provenance provenance) {
  if (bytes.empty()) return;
  runtime_.check_string_size(text_->bytes.size + bytes.size());
  text_->bytes.append(runtime_, bytes);
  if (provenance.iteration == 0) provenance.iteration = runtime_.iteration;
  Array<Span>& spans = text_->spans;
  if (spans.size > 0 && spans.end()[-1].provenance == provenance) {
    spans.end()[-1].end = text_->bytes.size;
  } else {
    spans.push(runtime_, {text_->bytes.size, provenance});
  }
}

void StringBuilder::append(Value string) {
  string.for_each_span([&](std::string_view bytes, Provenance provenance) { append(bytes, provenance); });
}

void StringBuilder::append_copies(std::string_view bytes, int64_t count) {
  for (int64_t i = 0; i < count && !bytes.empty(); ++i) {
    runtime_.step();
    append(bytes);
  }
}

Value make_string(Runtime& runtime, std::string_view bytes) {
  StringBuilder builder(runtime);
  builder.append(bytes);
  return builder.finish();
}

std::string_view type_name(Value value) {
  static constexpr std::array<std::string_view, 18> kNames = {
      "undefined", "None",  "bool",      "int",       "int",  "float",     "str",  "str",   "list",
      "tuple",     "range", "dict view", "generator", "dict", "namespace", "loop", "macro", "function"};
  return kNames[static_cast<size_t>(value.kind())];
}

void wrong_type(Value value, std::string_view action) {
  if (value.is(Kind::Undefined) && value.size() > 0) {
    throw InputError("'{}' is undefined, so it cannot {}", excerpt(value.view()), action);
  }
  throw InputError("a value of type {} cannot {}", type_name(value), action);
}

}  // namespace baton::jinja
