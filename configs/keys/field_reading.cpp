#include <nlohmann/json.hpp>

#include "base/units.h"
#include "base/wording.h"
#include "configs/keys/field.h"
#include "configs/names.h"

namespace baton {
namespace {

using Json = nlohmann::json;

// Each `read` stores the value and returns true, or returns false for one of the wrong kind or range.

bool read(const Json& value, const Range&, bool* field) {
  if (value.is_boolean()) *field = value;
  return value.is_boolean();
}

bool read(const Json& value, const Range&, std::optional<bool>* field) {
  *field = value.is_boolean() ? std::optional(value.get<bool>()) : std::nullopt;
  return value.is_boolean() || value == "auto";
}

bool read(const Json& value, const Range& range, double* field) {
  if (value.is_number()) *field = value;
  return value.is_number() && range.holds(*field);
}

bool read(const Json& value, const Range& range, int64_t* field) {
  if (!value.is_number_integer() || !range.holds(value) || value.get<double>() > 9e18) return false;
  *field = value;
  return true;
}

bool read(const Json& value, const Range&, uint64_t* field) {
  if (value.is_number_unsigned()) *field = value;
  return value.is_number_unsigned();
}

bool read(const Json& value, const Range& range, std::string* field) {
  if (value.is_string()) *field = value;
  return value.is_string() && static_cast<double>(field->size()) >= range.low &&
         field->find('\0') == std::string::npos;
}

bool read(const Json& value, const Range&, const Choice& field) {
  if (!value.is_string()) return false;
  const std::string word = lower_case(value.get<std::string>());
  const auto found = std::ranges::find(field.names, word, lower_case);
  if (found != field.names.end()) field.set(found - field.names.begin());
  return found != field.names.end();
}

bool read(const Json& value, const Range& range, const Betas& field) {
  return value.is_array() && value.size() == 2 && read(value[0], range, field.first) &&
         read(value[1], range, field.second);
}

bool read(const Json& value, const Range&, const PrecisionSwitch& field) {
  if (value == "auto" && field.when_on == Precision::Bf16) {
    if (*field.precision != Precision::Fp16) *field.precision = Precision::Auto;
    return true;
  }
  if (value == true) *field.precision = field.when_on;
  return value.is_boolean();
}

bool read(const Json& value, const Range&, const ByteLimit& field) {
  std::optional<int64_t> bytes;
  if (value.is_string()) bytes = read_bytes(value.get<std::string>());
  if (value.is_number()) bytes = read_bytes(value.dump());
  *field.bytes = bytes ? std::max<int64_t>(*bytes, 1) : 0;
  return bytes || value.is_null();
}

template <typename T>
bool read(const Json& value, const Range& range, std::vector<T>* field) {
  if (std::is_same_v<T, std::string> && value.is_string()) return read(Json::array({value}), range, field);
  if (!value.is_array()) return false;
  field->clear();
  return std::all_of(value.begin(), value.end(),
                     [&](const Json& item) { return read(item, range, &field->emplace_back()); });
}

bool read(const Json& value, const Range& range, PartitionConfig* field) {
  *field = {};
  if (value.is_array()) {
    field->method = PartitionMethod::Listed;
    return !value.empty() && read(value, range, &field->counts);
  }
  if (value.is_object()) {
    field->method = PartitionMethod::Weighted;
    return value.size() == 1 && value.contains("weighted") &&
           read(value["weighted"], kPositive, &field->last_weight);
  }
  return read(value, range, choice(field->method, kPartitionWords));
}

DataSource read_source(const Json& value, Setting part) {
  const std::string entry = part.spelling;
  part.json = value.dump();
  if (!value.is_object()) return {value_of<std::string>(part, kNonEmpty)};

  DataSource source;
  for (const auto& [name, member] : value.get_ref<const Json::object_t&>()) {
    part.spelling = entry + '.' + name;
    part.json = member.dump();
    if (name == "path") {
      source.path = value_of<std::string>(part, kNonEmpty);
    } else if (name != "weight") {
      throw InputError("{} is not a key. A source has a \"path\" and a \"weight\".", part.where());
    } else if (!member.is_null()) {
      source.weight = value_of<double>(part, kPositive);
    }
  }
  if (source.path.empty()) throw InputError("{}: \"{}\" has no \"path\". Add one.", part.origin, entry);
  return source;
}

// Sources have their own messages, which point at one entry of what may be a long list.
std::vector<DataSource> read_sources(const Json& value, const Setting& setting) {
  Setting part{.origin = setting.origin, .spelling = setting.spelling};
  if (!value.is_array()) return {read_source(value, part)};
  std::vector<DataSource> sources;
  for (const Json& item : value) {
    part.spelling = fmt::format("{}[{}]", setting.spelling, sources.size());
    sources.push_back(read_source(item, part));
    if ((sources.back().weight > 0) != (sources.front().weight > 0)) {
      throw InputError("{} gives a weight to only some sources. Give one to each, or to none.",
                       setting.where());
    }
  }
  return sources;
}

OptimizerConfig::Group read_group(const Json& value, Setting part) {
  const std::string entry = part.spelling;
  part.json = value.dump();
  if (!value.is_object()) throw part.must_be(R"(a group, such as {"match": "head.*", "lr_scale": 0.5})");

  OptimizerConfig::Group group;
  for (const auto& [name, member] : value.get_ref<const Json::object_t&>()) {
    part.spelling = entry + '.' + name;
    part.json = member.dump();
    if (name == "match") {
      group.match = value_of<std::string>(part, kNonEmpty);
    } else if (name == "lr_scale") {
      if (!member.is_null()) group.lr_scale = value_of<double>(part, kNonNegative);
    } else if (name == "weight_decay") {
      if (!member.is_null()) group.weight_decay = value_of<double>(part, kNonNegative);
    } else {
      throw InputError(R"({} is not a key. A group has "match", "lr_scale" and "weight_decay".)",
                       part.where());
    }
  }
  if (group.match.empty())
    throw InputError(R"({}: "{}" has no "match". Add a glob such as "head.*".)", part.origin, entry);
  return group;
}

OptimizerGroups read_groups(const Json& list, const Setting& setting) {
  constexpr size_t kMostGroups = 10000;
  if (list.size() > kMostGroups) {
    throw InputError("{} has {} groups, and the limit is {}. Let one glob match many tensors.",
                     setting.where(), list.size(), kMostGroups);
  }
  OptimizerGroups groups;
  for (const Json& item : list) {
    groups.push_back(read_group(item, {.origin = setting.origin,
                                       .spelling = fmt::format("{}[{}]", setting.spelling, groups.size())}));
  }
  return groups;
}

std::string advice(const Json& value, const Field& field) {
  if (!value.is_string()) return "";
  const std::string text = value;
  if (const auto* words = std::get_if<Choice>(&field)) return did_you_mean(text, words->names);
  if (std::holds_alternative<PartitionConfig*>(field)) return did_you_mean(text, kPartitionWords);
  return !std::holds_alternative<std::string*>(field) && Json::accept(text) ? " Remove the quotes." : "";
}

}  // namespace

void read_field(const Setting& setting, const Field& field, const Range& range) {
  const Json value = Json::parse(setting.json);
  const auto reader = [&]<typename Target>(const Target& target) {
    if constexpr (std::is_same_v<Target, std::vector<DataSource>*>) {
      *target = read_sources(value, setting);
      return true;
    } else if constexpr (std::is_same_v<Target, OptimizerGroups*>) {
      if (value.is_array()) *target = read_groups(value, setting);
      return value.is_array();
    } else {
      return read(value, range, target);
    }
  };
  if (!std::visit(reader, field)) throw setting.must_be(describe_field(field, range), advice(value, field));
}

}  // namespace baton
