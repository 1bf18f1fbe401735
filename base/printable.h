#pragma once

#include <string>
#include <string_view>

namespace baton {

// Replaces bytes that are not UTF-8, and control characters other than newline and tab, with U+FFFD. What a
// model, a file name or a data file holds is then safe to show on a terminal.
std::string printable(std::string_view text, bool keep_controls = false);

// The length of `text` without a last character that further bytes could still complete.
size_t whole_characters(std::string_view text);

}  // namespace baton
