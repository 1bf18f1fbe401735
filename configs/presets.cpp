#include "configs/presets.h"

#include "base/error.h"
#include "base/wording.h"

namespace baton {
namespace {

constexpr std::pair<std::string_view, std::string_view> kPresets[] = {
#include "presets.inc"
};

}  // namespace

std::vector<std::string_view> preset_names() {
  std::vector<std::string_view> names;
  for (const auto& [name, json] : kPresets) names.push_back(name);
  return names;
}

std::string_view preset_json(std::string_view name) {
  for (const auto& [known, json] : kPresets) {
    if (known == name) return json;
  }
  const std::vector<std::string_view> names = preset_names();
  throw InputError("\"{}\" is not a preset.{} The presets are {}.", excerpt(name), did_you_mean(name, names),
                   listed(names, "and"));
}

}  // namespace baton
