#include "data/jinja/from_json.h"

#include <nlohmann/json.hpp>

namespace baton::jinja {

Value from_json(Runtime& runtime, const nlohmann::ordered_json& json, int32_t origin) {
  const Runtime::Level level(runtime);
  if (json.is_string()) return Value::borrow(runtime, json.get_ref<const std::string&>(), origin);
  if (json.is_object()) {
    Dict* dict = runtime.make(Dict{});
    dict->entries.reserve(runtime, json.size());
    for (const auto& [key, value] : json.get_ref<const nlohmann::ordered_json::object_t&>()) {
      dict->entries.push(runtime, {Value::borrow(runtime, key, origin), from_json(runtime, value, origin)});
    }
    return {Kind::Dict, dict};
  }
  if (json.is_array()) {
    Array<Value> items;
    items.reserve(runtime, json.size());
    for (const auto& item : json) items.push(runtime, from_json(runtime, item, origin));
    return Value::list(items);
  }
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  if (json.is_number_float()) return Value::real(json.get<double>());
  if (!json.is_number()) return Value::none();
  const Value number = Value::integer(json.get<int64_t>());
  return json.is_number_unsigned() && number.integer() < 0 ? number.as(Kind::LargeInt) : number;
}

}  // namespace baton::jinja
