#include "data/formats/field_names.h"

#include <algorithm>

#include "base/wording.h"

namespace baton {
namespace {

constexpr std::string_view kOtherChatFields[] = {"instruction", "input",     "output",
                                                 "history",     "system",    "tools",
                                                 "functions",   "documents", "chat_template_kwargs"};

std::string_view without_blanks(std::string_view name) {
  name.remove_prefix(std::min(name.find_first_not_of(" \t"), name.size()));
  return name.substr(0, name.find_last_not_of(" \t") + 1);
}

}  // namespace

std::string plain_name(std::string_view name) { return lower_case(without_blanks(name)); }

bool is_spelling_of(std::string_view given, std::string_view name) {
  return given == name || (without_blanks(given).size() == without_blanks(name).size() &&
                           plain_name(given) == plain_name(name));
}

bool is_spelling_of_any(std::string_view given, std::span<const std::string_view> names) {
  return std::ranges::any_of(names, [&](std::string_view name) { return is_spelling_of(given, name); });
}

bool is_record_field(std::string_view name, const RecordFields& fields) {
  if (!fields.only.empty()) return is_spelling_of_any(name, fields.only);
  return is_spelling_of(name, fields.text) || is_spelling_of(name, fields.prompt) ||
         is_spelling_of(name, fields.completion) || is_spelling_of_any(name, kMessageFields) ||
         is_spelling_of_any(name, kOtherChatFields);
}

}  // namespace baton
