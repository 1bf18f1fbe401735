#include "engine/plan/parameter_groups.h"

#include <fnmatch.h>

#include <algorithm>

namespace baton {

ParameterGroup group_of(const OptimizerConfig& config, const ParameterSpec& parameter) {
  ParameterGroup group{config};
  group.optimizer.groups.clear();
  if (!parameter.decays) group.optimizer.weight_decay = 0;

  const auto rule = std::ranges::find_if(config.groups, [&](const OptimizerConfig::Group& candidate) {
    return ::fnmatch(candidate.match.c_str(), parameter.name.c_str(), 0) == 0;
  });
  if (rule != config.groups.end()) {
    group.optimizer.type = rule->type.value_or(config.type);
    group.optimizer.weight_decay = rule->weight_decay.value_or(group.optimizer.weight_decay);
    group.lr_scale = rule->lr_scale;
  }
  if (parameter.role == Role::Trained) group.state = group.optimizer.state_names();
  return group;
}

}  // namespace baton
