#pragma once

// Values for the JSON that Baton writes. Neither can fail.

#include <string>
#include <string_view>

namespace baton {

// The shortest text that reads back to the same bits, or null, as JSON has no infinity or NaN.
std::string json_number(double value);

// A JSON string, in quotes. Bytes that are not UTF-8 become U+FFFD. "<" is escaped, so that the result is
// also safe inside an HTML script element.
std::string json_text(std::string_view text);

}  // namespace baton
