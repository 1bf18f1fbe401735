#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "base/wording.h"
#include "configs/keys/field.h"
#include "configs/names.h"
#include "configs/reading/document.h"

namespace baton {
namespace {

template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

std::string source_json(const DataSource& source) {
  const std::string path = json_string(source.path);
  return source.weight > 0 ? fmt::format(R"({{"path":{},"weight":{}}})", path, source.weight) : path;
}

std::string sources_json(const std::vector<DataSource>& sources) {
  if (sources.size() == 1 && sources[0].weight == 0) return source_json(sources[0]);
  std::string items;
  for (const DataSource& source : sources) items += (items.empty() ? "" : ",") + source_json(source);
  return '[' + items + ']';
}

std::string group_json(const OptimizerConfig::Group& group) {
  return fmt::format(R"({{"lr_scale":{},"match":{}{}}})", group.lr_scale, json_string(group.match),
                     group.weight_decay ? fmt::format(R"(,"weight_decay":{})", *group.weight_decay) : "");
}

std::string partition_json(const PartitionConfig& partition) {
  if (partition.method == PartitionMethod::Listed)
    return fmt::format("[{}]", fmt::join(partition.counts, ","));
  if (partition.method == PartitionMethod::Weighted)
    return fmt::format(R"({{"weighted":{}}})", partition.last_weight);
  return json_string(name_of(partition.method));
}

std::string bound(double value) { return value == 1e12 ? "1e12" : fmt::to_string(value); }

std::string bounded(std::string_view noun, const Range& range) {
  if (range.high == Range::kNone) return std::string(noun);
  const std::string low = bound(range.low);
  const std::string high = bound(range.high);
  if (!range.above_low && !range.below_high) return fmt::format("{} from {} to {}", noun, low, high);
  return fmt::format("{} {} {} and {} {}", noun, range.above_low ? "above" : "of at least", low,
                     range.below_high ? "below" : "at most", high);
}

// DeepSpeed's "auto" may stand in for any single value.
std::string or_auto(std::string_view members) {
  return fmt::format(R"("anyOf":[{{{}}},{{"const":"auto"}}])", members);
}

std::string number_schema(std::string_view type, const Range& range) {
  return fmt::format(R"("type":"{}","{}":{},"{}":{})", type, range.above_low ? "exclusiveMinimum" : "minimum",
                     range.low, range.below_high ? "exclusiveMaximum" : "maximum", range.high);
}

std::string list_schema(std::string_view items) {
  return fmt::format(R"("type":"array","items":{{{}}})", items);
}

std::string enum_schema(std::span<const std::string_view> names) {
  return fmt::format(R"("enum":["{}"])", fmt::join(names, R"(",")"));
}

std::string object_schema(std::string_view properties, std::string_view required) {
  return fmt::format(R"("type":"object","properties":{{{}}},"required":["{}"],"additionalProperties":false)",
                     properties, required);
}

std::string sources_schema() {
  const std::string members =
      fmt::format(R"("path":{{"type":"string"}},"weight":{{{}}})", number_schema("number", kPositive));
  const std::string source =
      fmt::format(R"("anyOf":[{{"type":"string"}},{{{}}}])", object_schema(members, "path"));
  return fmt::format(R"("anyOf":[{{{}}},{{{}}}])", source, list_schema(source));
}

std::string groups_schema() {
  const std::string members =
      fmt::format(R"("match":{{"type":"string"}},"lr_scale":{{{0}}},"weight_decay":{{{0}}})",
                  number_schema("number", kNonNegative));
  return list_schema(object_schema(members, "match"));
}

std::string partition_schema(const Range& range) {
  const std::string weighted = fmt::format(R"("weighted":{{{}}})", number_schema("number", kPositive));
  return fmt::format(R"("anyOf":[{{{}}},{{{}}},{{{}}}])", enum_schema(kPartitionWords),
                     object_schema(weighted, "weighted"), list_schema(number_schema("integer", range)));
}

}  // namespace

std::string field_json(const Field& field) {
  const Overloaded cases{
      [](const auto* number) { return fmt::to_string(*number); },
      [](std::string* text) { return json_string(*text); },
      [](const Choice& words) { return json_string(words.get()); },
      [](const Betas& betas) { return fmt::format("[{},{}]", *betas.first, *betas.second); },
      [](const PrecisionSwitch& on) {
        const bool automatic = *on.precision == Precision::Auto && on.when_on == Precision::Bf16;
        return automatic ? json_string("auto") : fmt::to_string(*on.precision == on.when_on);
      },
      [](const ByteLimit& limit) { return *limit.bytes == 0 ? "null" : fmt::to_string(*limit.bytes); },
      [](std::optional<bool>* flag) { return *flag ? fmt::to_string(**flag) : json_string("auto"); },
      [](std::vector<std::string>* texts) {
        return fmt::format("[{}]", fmt::join(*texts | std::views::transform([](const std::string& text) {
                             return json_string(text);
                           }),
                                             ","));
      },
      []<typename T>(std::vector<T>* list) { return fmt::format("[{}]", fmt::join(*list, ",")); },
      [](std::vector<DataSource>* sources) { return sources_json(*sources); },
      [](OptimizerGroups* groups) {
        return fmt::format("[{}]", fmt::join(*groups | std::views::transform(group_json), ","));
      },
      [](PartitionConfig* partition) { return partition_json(*partition); },
  };
  return std::visit(cases, field);
}

std::string describe_field(const Field& field, const Range& range) {
  const Overloaded cases{
      [](bool*) -> std::string { return "true or false"; },
      [&](int64_t*) { return bounded("an integer", range); },
      [](uint64_t*) -> std::string { return "an integer from 0 to 2^64 - 1"; },
      [&](double*) { return bounded("a number", range); },
      [&](std::string*) -> std::string { return range.low > 0 ? "a non-empty string" : "a string"; },
      [](const Choice& words) { return listed(words.names, "or"); },
      [&](const Betas&) { return bounded("a list of two numbers", range); },
      [&](const PrecisionSwitch&) -> std::string {
        return has_auto_value(field) ? "true, false or \"auto\"" : "true or false";
      },
      [](const ByteLimit&) -> std::string { return "a number of bytes, or a size such as \"4GB\""; },
      [](std::optional<bool>*) -> std::string { return "true, false or \"auto\""; },
      [](std::vector<std::string>*) -> std::string { return "a string, or a list of strings"; },
      [&](std::vector<int64_t>*) { return bounded("a list of integers", range); },
      [&](std::vector<double>*) { return bounded("a list of numbers", range); },
      [](std::vector<DataSource>*) -> std::string {
        return R"(a source, or a list of sources or of {"path", "weight"})";
      },
      [](OptimizerGroups*) -> std::string { return R"(a list of {"match", "lr_scale", "weight_decay"})"; },
      [](PartitionConfig*) {
        return fmt::format(R"({}, {{"weighted": 0.8}} or a list of unit counts)",
                           fmt::join(kPartitionWords, ", "));
      },
  };
  return std::visit(cases, field);
}

std::string field_schema(const Field& field, const Range& range) {
  const Overloaded cases{
      [](bool*) { return or_auto(R"("type":"boolean")"); },
      [&](int64_t*) { return or_auto(number_schema("integer", range)); },
      [](uint64_t*) { return or_auto(R"("type":"integer","minimum":0)"); },
      [&](double*) { return or_auto(number_schema("number", range)); },
      [&](std::string*) { return fmt::format(R"("type":"string","minLength":{})", range.low > 0 ? 1 : 0); },
      [](const Choice& words) { return enum_schema(words.names); },
      [&](const Betas&) {
        return or_auto(list_schema(number_schema("number", range)) + R"(,"minItems":2,"maxItems":2)");
      },
      [](const PrecisionSwitch&) { return or_auto(R"("type":"boolean")"); },
      [](const ByteLimit&) -> std::string { return R"("type":["number","string"],"minimum":0)"; },
      [](std::optional<bool>*) { return or_auto(R"("type":"boolean")"); },
      [](std::vector<std::string>*) {
        return std::string(R"("type":["string","array"],"items":{"type":"string"})");
      },
      [&](std::vector<int64_t>*) { return list_schema(number_schema("integer", range)); },
      [&](std::vector<double>*) { return list_schema(number_schema("number", range)); },
      [](std::vector<DataSource>*) { return sources_schema(); },
      [](OptimizerGroups*) { return groups_schema(); },
      [&](PartitionConfig*) { return partition_schema(range); },
  };
  return std::visit(cases, field);
}

bool has_auto_value(const Field& field) {
  if (const auto* words = std::get_if<Choice>(&field)) return std::ranges::count(words->names, "auto") > 0;
  if (const auto* on = std::get_if<PrecisionSwitch>(&field)) return on->when_on == Precision::Bf16;
  return std::holds_alternative<std::string*>(field) || std::holds_alternative<std::optional<bool>*>(field) ||
         std::holds_alternative<std::vector<DataSource>*>(field);
}

}  // namespace baton
