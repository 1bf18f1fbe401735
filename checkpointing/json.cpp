#include "checkpointing/json.h"

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/json_check.h"
#include "base/units.h"

namespace baton {

namespace {

constexpr JsonLimits kJsonLimits{.depth = 32, .values = 4'000'000};
constexpr int64_t kMaxFileBytes = int64_t{256} << 20;

std::string shortened(std::string text, size_t limit) {
  if (text.size() > limit) text.replace(limit, std::string::npos, "...");
  return text;
}

std::string describe_fault(const JsonFault& fault) {
  switch (fault.kind) {
    case JsonFault::Kind::Syntax:
      return "is not valid JSON: " + shortened(fault.description, 200);
    case JsonFault::Kind::RepeatedKey:
      return fmt::format("has the key {} twice", quote(fault.keys.back()));
    case JsonFault::Kind::TooDeep:
      return fmt::format("nests more than {} deep", kJsonLimits.depth);
    default:
      return fmt::format("holds more than {} values", format_count(kJsonLimits.values));
  }
}

}  // namespace

Json parse_json_object(std::string_view text, const std::string& origin) {
  if (text.empty()) throw DamagedFile("{} is empty.", origin);
  if (const auto fault = find_json_fault(text, kJsonLimits))
    throw DamagedFile("{} {}.", origin, describe_fault(*fault));
  // The library takes a zero byte for the end of the text.
  if (text.find('\0') != std::string_view::npos) throw DamagedFile("{} holds a zero byte.", origin);
  Json value = Json::parse(text);
  if (!value.is_object()) throw DamagedFile("{} is not a JSON object.", origin);
  return value;
}

Json read_json_object(const std::filesystem::path& path) {
  return parse_json_object(PosixReader(path).read_all(kMaxFileBytes), path.string());
}

std::string json_file_text(const Json& value) {
  return value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string quote(const Json& value) {
  return shortened(value.dump(-1, ' ', true, Json::error_handler_t::replace), 120);
}

bool is_plain_file_name(std::string_view name) {
  return !name.empty() && name != "." && name != ".." &&
         name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

}  // namespace baton
