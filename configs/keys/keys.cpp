#include "configs/keys/keys.h"

#include <algorithm>

namespace baton {

Key& Key::within(const Range& bounds) {
  range = bounds;
  return *this;
}

Key& Key::by_default(std::string_view text) {
  default_text = text;
  return *this;
}

Key& Key::only_if(const Condition& condition) {
  conditions.push_back(condition);
  return *this;
}

const Condition* Key::unmet() const {
  const auto found = std::ranges::find(conditions, false, &Condition::holds);
  return found == conditions.end() ? nullptr : &*found;
}

std::string Key::json() const {
  std::string text = field_json(field);
  const bool unset = (text == "0" && !range.holds(0)) || (text == "-1" && !range.holds(-1));
  return unset || text == "\"\"" || text == "[]" ? "null" : text;
}

Keys::Keys(Config& config) {
  add_model_keys(config.model, *this);
  add_lora_keys(config.model.lora, *this);
  add_run_keys(config, *this);
  add_optimizer_keys(config, *this);
  add_layout_keys(config, *this);
  add_job_keys(config, *this);
}

Key& Keys::add(std::string_view name, Field field, Change::Effect effect, std::string_view help) {
  return keys_.emplace_back(Key{name, std::move(field), effect, help});
}

const Key* Keys::find(std::string_view name) const {
  const auto found = std::ranges::find(keys_, name, &Key::name);
  return found == keys_.end() ? nullptr : &*found;
}

}  // namespace baton
