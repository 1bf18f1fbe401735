#include "data/formats/field_names.h"

#include <algorithm>

#include "base/wording.h"

namespace baton {

std::string plain_name(std::string_view name) {
  name.remove_prefix(std::min(name.find_first_not_of(" \t"), name.size()));
  return lower_case(name.substr(0, name.find_last_not_of(" \t") + 1));
}

bool is_record_field(std::string_view name, const RecordFields& fields) {
  constexpr std::string_view kFixedNames[] = {
      "messages", "conversations", "conversation", "instruction", "input",     "output",
      "history",  "system",        "tools",        "functions",   "documents", "chat_template_kwargs"};
  const std::string plain = plain_name(name);
  return plain == plain_name(fields.text) || plain == plain_name(fields.prompt) ||
         plain == plain_name(fields.completion) || std::ranges::count(kFixedNames, plain) > 0;
}

}  // namespace baton
