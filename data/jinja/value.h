#pragma once

// The values of a template, which stand for Python's. Each byte of a string remembers where it came from.

#include <cstdint>
#include <span>
#include <string_view>

#include "data/jinja/runtime.h"

namespace baton::jinja {

struct Provenance {
  // The number that the caller gave to the input which holds these bytes, or 0 if the template made them.
  int32_t origin = 0;
  // The iteration of an outermost `for` that wrote them, or 0 outside all loops. It is the Dict::label of the
  // loop's item if that has one, and otherwise a negative number of its own.
  int32_t iteration = 0;
  bool generated = false;  // They were written inside {% generation %}.

  bool operator==(const Provenance&) const = default;
};

// A run of bytes of one provenance. It begins where the span before it ends.
struct Span {
  uint32_t end;
  Provenance provenance;
};

// The storage that strings are views of. Bytes are only ever added, and only if `bytes.capacity` is not 0.
struct Text {
  Array<char> bytes;
  Array<Span> spans;
};

enum class Kind : uint8_t {
  Undefined,
  None,
  Bool,
  Int,
  LargeInt,  // An input from 2^63 to 2^64. It prints exactly, and otherwise acts as a float.
  Float,
  String,
  Markup,  // A string from the filter `safe`, which escapes the HTML of any string that is added to it.
  List,
  Tuple,
  Range,
  View,       // What a dict's keys(), values() and items() give.
  Generator,  // What `map`, `select` and the like give. It can be read once, and has no length.
  Dict,
  Namespace,
  Loop,
  Macro,
  Function,
};

class Value {
 public:
  Value() : Value(Kind::Undefined, nullptr) {}
  // `object` is an Array<Value> for a generator, a Dict for a namespace, and otherwise the kind's namesake.
  Value(Kind kind, void* object, size_t size = 0, size_t offset = 0)
      : kind_(static_cast<uint32_t>(kind)), size_(size), offset_(offset), object_(object) {}

  // Remembers the name that was not found, if that is a string.
  static Value undefined(Value name) { return name.is_string() ? name.as(Kind::Undefined) : Value(); }
  static Value none() { return {Kind::None, nullptr}; }
  static Value boolean(bool truth) { return integer(truth ? 1 : 0).as(Kind::Bool); }
  static Value integer(int64_t number) {
    Value value(Kind::Int, nullptr);
    value.integer_ = number;
    return value;
  }
  static Value real(double number) {
    Value value(Kind::Float, nullptr);
    value.real_ = number;
    return value;
  }
  static Value list(std::span<Value> items, Kind kind = Kind::List) {
    return {kind, items.data(), items.size()};
  }
  static Value generator(Runtime& runtime, const Array<Value>& items) {
    return {Kind::Generator, runtime.make(items)};
  }
  // Does not copy the bytes, so they must outlive the value.
  static Value borrow(Runtime& runtime, std::string_view bytes, int32_t origin = 0);

  Kind kind() const { return static_cast<Kind>(kind_); }
  bool is(Kind wanted) const { return kind() == wanted; }
  bool is_integer() const { return is(Kind::Bool) || is(Kind::Int); }
  bool is_number() const { return kind() >= Kind::Bool && kind() <= Kind::Float; }
  bool is_string() const { return is(Kind::String) || is(Kind::Markup); }
  bool is_indexed() const { return kind() >= Kind::List && kind() <= Kind::Range; }
  bool has_items() const { return kind() >= Kind::List && kind() <= Kind::View; }

  // The same contents as another kind.
  Value as(Kind other) const {
    Value value = *this;
    value.kind_ = static_cast<uint32_t>(other);
    return value;
  }

  int64_t integer() const { return integer_; }
  double real() const {
    if (is(Kind::LargeInt)) return static_cast<double>(static_cast<uint64_t>(integer_));
    return is(Kind::Float) ? real_ : static_cast<double>(integer_);
  }
  std::span<Value> items() const { return {static_cast<Value*>(object_), size_}; }
  template <typename T>
  T& object() const {
    return *static_cast<T*>(object_);
  }

  const void* identity() const { return object_; }

  // The bytes of a string, or the items of a list.
  size_t size() const { return size_; }
  std::string_view view() const {
    return size_ == 0 ? std::string_view("") : std::string_view(object<Text>().bytes.data + offset_, size_);
  }
  Value substring(size_t begin, size_t end) const { return {kind(), object_, end - begin, offset_ + begin}; }

  // Calls visit(bytes, provenance) for each span of a string.
  template <typename Visit>
  void for_each_span(Visit visit) const {
    if (size_ == 0) return;
    const Text text = object<Text>();  // A copy, since `visit` may add to the text.
    const uint32_t end = offset_ + size_;
    const Span* span = std::ranges::upper_bound(text.spans, offset_, {}, &Span::end);
    for (uint32_t at = offset_; at < end; ++span) {
      const uint32_t next = std::min(span->end, end);
      visit(std::string_view(text.bytes.data + at, next - at), span->provenance);
      at = next;
    }
  }

 private:
  friend class StringBuilder;

  uint32_t kind_ : 5;
  uint32_t size_ : 27;
  uint32_t offset_;
  union {
    void* object_;
    int64_t integer_;
    double real_;
  };
};

struct Entry {
  Value key;
  Value value;
};

// Keeps the order of insertion. A template's dicts are small, so a search reads them from the start.
struct Dict {
  Array<Entry> entries;
  int32_t label = 0;  // A positive number by which the caller knows this input, or 0.

  const Value* find(Runtime& runtime, std::string_view key) const;
  const Value* find(Runtime& runtime, Value key) const;
  void set(Runtime& runtime, Value key, Value value);
};

// The variable `loop`.
struct Loop {
  int64_t index = 0;
  int64_t length = 0;
  Value previous;
  Value next;
};

class StringBuilder {
 public:
  explicit StringBuilder(Runtime& runtime) : runtime_(runtime), text_(runtime.make(Text{})) {}
  // Starts with the string `start`. If that ends its text, the text grows in place, so that a template which
  // adds to one variable again and again takes linear time.
  StringBuilder(Runtime& runtime, Value start, size_t more);

  // Bytes that no iteration has written yet become the present one's.
  void append(std::string_view bytes, Provenance provenance = {});
  void append(Value string);
  void append_copies(std::string_view bytes, int64_t count);

  Value finish() const { return {Kind::String, text_, text_->bytes.size - begin_, begin_}; }

 private:
  Runtime& runtime_;
  Text* text_;
  uint32_t begin_ = 0;
};

// Copies the bytes into the arena.
Value make_string(Runtime& runtime, std::string_view bytes);

// Python's name of the type, for messages.
std::string_view type_name(Value value);

// Throws that `value` is undefined if it is, and otherwise that its type does not suit `action`.
[[noreturn]] void wrong_type(Value value, std::string_view action);

}  // namespace baton::jinja
