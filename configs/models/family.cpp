#include "configs/models/family.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "configs/models/families.h"

namespace baton {

std::span<const ModelFamily> model_families() {
  static const std::vector<ModelFamily> kFamilies{
#define BATON_FAMILY(name) families::name(),
#include "configs/models/families.inc"
#undef BATON_FAMILY
  };
  return kFamilies;
}

std::span<const std::string_view> model_family_names() {
  static const std::vector<std::string_view> kNames = [] {
    std::vector<std::string_view> names(model_families().size());
    std::ranges::transform(model_families(), names.begin(), &ModelFamily::name);
    return names;
  }();
  return kNames;
}

const ModelFamily& model_family(std::string_view name) {
  const std::span<const ModelFamily> all = model_families();
  const auto found = std::ranges::find(all, name, &ModelFamily::name);
  if (found == all.end()) throw Error("there is no model family named \"{}\".", name);
  return *found;
}

ModelConfig model_defaults(std::string_view name) {
  ModelConfig model = model_family(name).defaults;
  model.type = name;
  return model;
}

}  // namespace baton
