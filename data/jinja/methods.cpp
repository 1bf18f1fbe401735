// The methods of Python's strings, lists and dicts, and of `loop`.

#include "data/jinja/builtins.h"
#include "data/jinja/format.h"
#include "data/jinja/operators.h"
#include "data/jinja/strings.h"

namespace baton::jinja {
namespace methods {
namespace {

constexpr size_t kAbsent = std::string_view::npos;

template <Side kSide>
Value stripped(const Call& call) {
  return strip(call.runtime, call.self, kSide, call.text(call.bind(0, "chars")[0]));
}

template <Side kFrom>
Value pieces(const Call& call) {
  const auto [separator, limit] = call.bind(0, "sep", "maxsplit");
  Array<Value> items = split(call.runtime, call.self, call.text(separator), call.integer(limit, -1), kFrom);
  return Value::list(items);
}

Value lines(const Call& call) {
  Array<Value> items = split_lines(call.runtime, call.self, enabled(call.bind(0, "keepends")[0]));
  return Value::list(items);
}

template <Side kFrom>
Value partition(const Call& call) {
  const Value separator = call.string(*call.bind(1, "sep")[0]);
  const Array<Value> halves = split(call.runtime, call.self, separator.view(), 1, kFrom);
  const Value empty(Kind::String, nullptr);
  std::array parts = {empty, empty, empty};
  parts[kFrom == Side::Left ? 0 : 2] = call.self;
  if (halves.size == 2) parts = {halves.data[0], separator, halves.data[1]};
  return Value::list(*call.runtime.make(parts), Kind::Tuple);
}

template <Case kCase>
Value recased(const Call& call) {
  call.bind(0);
  return change_case(call.runtime, call.self, kCase);
}

Value replaced(const Call& call) {
  const auto [old, replacement, count] = call.bind(2, "old", "new", "count");
  return replace(call.runtime, call.self, call.string(*old).view(), call.string(*replacement),
                 call.integer(count, -1));
}

// The arguments of a search: what to look for, and the part of the string to look in.
struct Search {
  Value wanted;
  Value within;
  int64_t start = 0;
};

Search search_of(const Call& call) {
  const auto [wanted, start, end] = call.bind(1, "sub", "start", "end");
  if (!start && !end) return {*wanted, call.self};
  const Value none = Value::none();
  const Value skipped = slice(call.runtime, call.self, none, Value::integer(call.integer(start)), none);
  return {*wanted, slice(call.runtime, call.self, start.value_or(none), end.value_or(none), none),
          length(call.runtime, skipped)};
}

bool has_affix(const Call& call, Side side, Value string, Value affix) {
  const std::string_view text = call.string(affix).view();
  call.runtime.read(8 + text.size());
  return side == Side::Left ? string.view().starts_with(text) : string.view().ends_with(text);
}

template <Side kSide>
Value affixed(const Call& call) {
  Search search = search_of(call);
  const auto choices = search.wanted.is(Kind::Tuple) ? search.wanted.items() : std::span(&search.wanted, 1);
  return Value::boolean(std::ranges::any_of(
      choices, [&](Value affix) { return has_affix(call, kSide, search.within, affix); }));
}

template <Side kSide>
Value without_affix(const Call& call) {
  const Value affix = *call.bind(1, "affix")[0];
  if (!has_affix(call, kSide, call.self, affix)) return call.self;
  const size_t size = call.self.size();
  return kSide == Side::Left ? call.self.substring(affix.size(), size)
                             : call.self.substring(0, size - affix.size());
}

template <Side kFrom, bool kMustOccur>
Value position(const Call& call) {
  const Search search = search_of(call);
  const std::string_view text = search.within.view();
  const std::string_view part = call.string(search.wanted).view();
  const size_t at =
      kFrom == Side::Left ? find_first(call.runtime, text, part) : find_last(call.runtime, text, part);
  if (at == kAbsent && kMustOccur) throw InputError("'{}' does not find the substring", call.name);
  return Value::integer(at == kAbsent ? -1
                                      : search.start + length(call.runtime, search.within.substring(0, at)));
}

Value occurrences(const Call& call) {
  const Search search = search_of(call);
  const std::string_view part = call.string(search.wanted).view();
  if (part.empty()) return Value::integer(length(call.runtime, search.within) + 1);
  return Value::integer(split(call.runtime, search.within, part, -1, Side::Left).size - 1);
}

Value joined(const Call& call) {
  const std::span<Value> items = elements(call.runtime, *call.bind(1, "iterable")[0]);
  call.runtime.step(items.size());
  StringBuilder builder(call.runtime);
  for (const Value& item : items) {
    if (&item != items.data()) builder.append(call.self);
    builder.append(call.string(item));
  }
  return builder.finish();
}

template <Side kSide>
Value padded(const Call& call) {
  const auto [width, fill] = call.bind(1, "width", "fillchar");
  if (fill && length(call.runtime, *fill) != 1) throw InputError("'{}' fills with one character", call.name);
  return pad(call.runtime, call.self, call.integer(width), kSide, call.text(fill).value_or(" "));
}

Value zero_filled(const Call& call) {
  const int64_t width = std::max<int64_t>(call.integer(call.bind(1, "width")[0]), 0);
  const size_t sign = call.self.view().starts_with('-') || call.self.view().starts_with('+') ? 1 : 0;
  const Value digits = call.self.substring(sign, call.self.size());
  return calculate(call.runtime, Operator::Concatenate, call.self.substring(0, sign),
                   pad(call.runtime, digits, width - static_cast<int64_t>(sign), Side::Left, "0"));
}

template <typename Test>
bool any_code_point(const Call& call, Test test) {
  call.bind(0);
  call.runtime.step(call.self.size());
  for (std::string_view rest = call.self.view(); !rest.empty();) {
    const CodePoint next = first_code_point(rest);
    if (test(next.code)) return true;
    rest.remove_prefix(next.size);
  }
  return false;
}

template <bool (*... kClasses)(char32_t)>
Value made_of(const Call& call) {
  const bool other = any_code_point(call, [](char32_t code) { return !(kClasses(code) || ...); });
  return Value::boolean(!other && call.self.size() > 0);
}

template <bool (*kWanted)(char32_t), bool (*kOther)(char32_t)>
Value cased(const Call& call) {
  return Value::boolean(any_code_point(call, kWanted) && !any_code_point(call, kOther));
}

Value item_count(const Call& call) {
  const Value wanted = *call.bind(1, "value")[0];
  call.runtime.step(call.self.size());
  return Value::integer(std::ranges::count_if(call.self.items(),
                                              [&](Value item) { return equal(call.runtime, item, wanted); }));
}

Value item_index(const Call& call) {
  const Value wanted = *call.bind(1, "value")[0];
  for (size_t i = 0; i < call.self.size(); ++i) {
    call.runtime.step();
    if (equal(call.runtime, call.self.items()[i], wanted)) return Value::integer(static_cast<int64_t>(i));
  }
  throw InputError("'index' does not find the item");
}

Value copy(const Call& call) {
  call.bind(0);
  return call.self;  // Nothing can change a list or a dict.
}

Value get(const Call& call) {
  const auto [key, otherwise] = call.bind(1, "key", "default");
  const Value* found = call.self.object<Dict>().find(call.runtime, *key);
  return found != nullptr ? *found : otherwise.value_or(Value::none());
}

Value entries(const Call& call) {
  call.bind(0);
  Array<Value> pairs = entry_pairs(call.runtime, call.self.object<Dict>());
  return Value::list(pairs, Kind::View);
}

template <Value Entry::* kPart>
Value column(const Call& call) {
  call.bind(0);
  Array<Value> items;
  for (const Entry& entry : call.self.object<Dict>().entries) items.push(call.runtime, entry.*kPart);
  return Value::list(items, Kind::View);
}

Value cycle(const Call& call) {
  if (call.positional.empty()) throw InputError("'cycle' needs at least one argument");
  return call.positional[call.self.object<Loop>().index % call.positional.size()];
}

constexpr Method kTable[] = {
    {"capitalize", recased<Case::Capitalized>},
    {"center", padded<Side::Both>},
    {"count", occurrences, item_count},
    {"endswith", affixed<Side::Right>},
    {"find", position<Side::Left, false>},
    {"format", format_braces},
    {"index", position<Side::Left, true>, item_index},
    {"isalnum", made_of<is_letter, is_digit>},
    {"isalpha", made_of<is_letter>},
    {"isdecimal", made_of<is_digit>},
    {"isdigit", made_of<is_digit>},
    {"islower", cased<is_lower, is_upper>},
    {"isspace", made_of<is_space>},
    {"isupper", cased<is_upper, is_lower>},
    {"join", joined},
    {"ljust", padded<Side::Right>},
    {"lower", recased<Case::Lower>},
    {"lstrip", stripped<Side::Left>},
    {"partition", partition<Side::Left>},
    {"removeprefix", without_affix<Side::Left>},
    {"removesuffix", without_affix<Side::Right>},
    {"replace", replaced},
    {"rfind", position<Side::Right, false>},
    {"rindex", position<Side::Right, true>},
    {"rjust", padded<Side::Left>},
    {"rpartition", partition<Side::Right>},
    {"rsplit", pieces<Side::Right>},
    {"rstrip", stripped<Side::Right>},
    {"split", pieces<Side::Left>},
    {"splitlines", lines},
    {"startswith", affixed<Side::Left>},
    {"strip", stripped<Side::Both>},
    {"title", recased<Case::Title>},
    {"upper", recased<Case::Upper>},
    {"zfill", zero_filled},
    {.name = "copy", .of_list = copy, .of_dict = copy},
    {.name = "get", .of_dict = get},
    {.name = "items", .of_dict = entries},
    {.name = "keys", .of_dict = column<&Entry::key>},
    {.name = "values", .of_dict = column<&Entry::value>},
    {.name = "cycle", .of_loop = cycle},
    {.name = "append", .changes_list = true},
    {.name = "extend", .changes_list = true},
    {.name = "insert", .changes_list = true},
    {.name = "remove", .changes_list = true},
    {.name = "reverse", .changes_list = true},
    {.name = "sort", .changes_list = true},
    {.name = "clear", .changes_list = true, .changes_dict = true},
    {.name = "pop", .changes_list = true, .changes_dict = true},
    {.name = "popitem", .changes_dict = true},
    {.name = "setdefault", .changes_dict = true},
    {.name = "update", .changes_dict = true},
};

}  // namespace
}  // namespace methods

const Method* find_method(std::string_view name) {
  const auto found = std::ranges::find(methods::kTable, name, &Method::name);
  return found == std::end(methods::kTable) ? nullptr : found;
}

}  // namespace baton::jinja
