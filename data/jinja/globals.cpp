// The global functions: Jinja's, and the two that transformers adds.

#include <ctime>
#include <string>

#include "base/printable.h"
#include "data/jinja/builtins.h"
#include "data/jinja/operators.h"
#include "data/jinja/print.h"
#include "data/jinja/strings.h"

namespace baton::jinja {
namespace globals {
namespace {

constexpr int64_t kMaxRange = 100'000;  // As in Jinja's sandbox.

Value range(const Call& call) {
  const auto [first, second, third] = call.bind(1, "start", "stop", "step");
  for (const Value bound : call.positional) {
    if (!bound.is_integer()) wrong_type(bound, "be the bound of a range");
  }
  const int64_t start = second ? call.integer(first) : 0;
  const int64_t stop = call.integer(second ? second : first);
  const int64_t step = call.integer(third, 1);
  if (step == 0) throw InputError("the step of a range cannot be zero");
  const __int128 count = std::max<__int128>((__int128{stop} - start + step + (step > 0 ? -1 : 1)) / step, 0);
  if (count > kMaxRange) throw InputError("a range has more than {} items, which is the limit", kMaxRange);
  Array<Value> items;
  items.reserve(call.runtime, static_cast<size_t>(count));
  for (__int128 i = 0; i < count; ++i)
    items.push(call.runtime, Value::integer(static_cast<int64_t>(start + i * step)));
  return Value::list(items, Kind::Range);
}

template <Kind kKind>
Value mapping(const Call& call) {
  Runtime& runtime = call.runtime;
  if (call.positional.size() > 1) throw InputError("'{}' is given too many arguments", call.name);
  Dict* dict = runtime.make(Dict{});
  for (const Value source : call.positional) {
    if (source.is(Kind::Dict)) {
      dict->entries.append(runtime, source.object<Dict>().entries);
      continue;
    }
    for (const Value item : elements(runtime, source)) {
      runtime.step();
      const std::span<Value> pair = elements(runtime, item);
      if (pair.size() != 2) throw InputError("'{}' takes a dict or a list of pairs", call.name);
      dict->set(runtime, pair[0], pair[1]);
    }
  }
  for (const Entry& entry : call.keywords) dict->set(runtime, entry.key, entry.value);
  return {kKind, dict};
}

Value raise_exception(const Call& call) {
  constexpr size_t kMaxShown = 500;
  const std::string_view message = to_string(call.runtime, *call.bind(1, "message")[0]).view();
  std::string shown = printable(message.substr(0, byte_offset(message, kMaxShown)));
  std::ranges::replace(shown, '\n', ' ');
  throw InputError("it raises \"{}\"", shown);
}

Value strftime_now(const Call& call) {
  const std::string_view format = call.string(*call.bind(1, "format")[0]).view();
  call.runtime.step(500 + format.size());
  std::string pattern = " ";  // So that only a failure gives an empty result.
  for (size_t i = 0; i < format.size(); ++i) {
    const std::string_view piece = format.substr(i, format[i] == '%' ? 2 : 1);
    // Python writes these itself: the microseconds, and the zone, which this time does not have.
    pattern += piece == "%f" ? "000000" : piece == "%z" || piece == "%Z" ? "" : piece;
    i += piece.size() - 1;
  }
  const std::time_t seconds = call.runtime.now.time_since_epoch().count();
  std::tm fields{};
  gmtime_r(&seconds, &fields);
  std::array<char, 1024> text{};
  const size_t size = std::strftime(text.data(), text.size(), pattern.c_str(), &fields);
  if (size == 0) throw InputError("'strftime_now' gives more than {} bytes, which is the limit", text.size());
  return make_string(call.runtime, {text.data() + 1, size - 1});
}

Value unsupported(const Call& call) { unknown_builtin("function", call.name); }

constexpr NamedBuiltin kTable[] = {
    {"range", range},
    {"dict", mapping<Kind::Dict>},
    {"namespace", mapping<Kind::Namespace>},
    {"raise_exception", raise_exception},
    {"strftime_now", strftime_now},
    {"cycler", unsupported},
    {"joiner", unsupported},
    {"lipsum", unsupported},
};

}  // namespace
}  // namespace globals

Builtin find_global(std::string_view name) { return find_builtin(globals::kTable, name); }

}  // namespace baton::jinja
