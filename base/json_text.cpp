#include "base/json_text.h"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/printable.h"

namespace baton {

std::string json_number(double value) { return std::isfinite(value) ? fmt::format("{}", value) : "null"; }

std::string json_text(std::string_view text) {
  std::string result;
  for (const char c : nlohmann::json(printable(text, /*keep_controls=*/true)).dump()) {
    result += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  }
  return result;
}

}  // namespace baton
