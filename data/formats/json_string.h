#pragma once

#include <string>
#include <string_view>

namespace baton {

// Appends `text` as a JSON string. Bytes that are not UTF-8 pass unchanged, for the parser to report.
inline void append_json_string(std::string& json, std::string_view text) {
  constexpr std::string_view kHexDigits = "0123456789abcdef";
  json += '"';
  size_t copied = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto c = static_cast<unsigned char>(text[i]);
    if (c >= ' ' && c != '"' && c != '\\') continue;
    json.append(text, copied, i - copied) += '\\';
    copied = i + 1;
    if (c >= ' ' || c == '\n') {
      json += c == '\n' ? 'n' : text[i];
    } else {
      json.append("u00").append({kHexDigits[c >> 4], kHexDigits[c & 15]});
    }
  }
  json.append(text, copied) += '"';
}

}  // namespace baton
