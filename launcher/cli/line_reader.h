#pragma once

#include <optional>
#include <string>

namespace baton {

// The next line of the standard input, or nothing at its end. On a terminal it shows `prompt`, and the line
// can be edited and recalled.
std::optional<std::string> read_line(const char* prompt);

}  // namespace baton
