#include "base/json_text.h"

#include <fmt/format.h>

#include <cmath>

#include "base/printable.h"

namespace baton {

std::string json_number(double value) { return std::isfinite(value) ? fmt::format("{}", value) : "null"; }

std::string json_text(std::string_view text) {
  std::string result = "\"";
  for (const char c : printable(text, /*keep_controls=*/true)) {
    const bool plain = static_cast<unsigned char>(c) >= ' ' && c != '"' && c != '\\' && c != '<';
    result += plain ? std::string(1, c) : fmt::format("\\u{:04x}", static_cast<int>(c));
  }
  return result + '"';
}

}  // namespace baton
