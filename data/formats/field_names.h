#pragma once

// The names that make a field or a column part of a record. People capitalise the headings of a table and
// leave blanks around them, so neither matters.

#include <span>
#include <string>
#include <string_view>

#include "data/formats/jsonl.h"

namespace baton {

// Each holds the list of a conversation's turns.
inline constexpr std::string_view kMessageFields[] = {"messages", "conversations", "conversation"};

// In lower case, and without the blanks around it.
std::string plain_name(std::string_view name);

bool is_spelling_of(std::string_view given, std::string_view name);
bool is_spelling_of_any(std::string_view given, std::span<const std::string_view> names);

bool is_record_field(std::string_view name, const RecordFields& fields);

}  // namespace baton
