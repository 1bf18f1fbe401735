#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace baton {

// The values of a YAML config, or nothing if the text holds only comments. A syntax error is reported as
// "this is not valid <format>".
std::optional<nlohmann::ordered_json> parse_yaml(const std::string& text, const std::string& origin,
                                                 std::string_view format);

}  // namespace baton
