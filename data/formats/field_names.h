#pragma once

// The names that make a field or a column part of a record. A reader uses them to recognise a heading or a
// file of records. Case and surrounding blanks do not matter.

#include <string>
#include <string_view>

#include "data/formats/jsonl.h"

namespace baton {

// In lower case, and without the blanks around it.
std::string plain_name(std::string_view name);

bool is_record_field(std::string_view name, const RecordFields& fields);

}  // namespace baton
