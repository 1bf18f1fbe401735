#include "engine/plan/parameter_groups.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/wording.h"

namespace baton {
namespace {

bool matches(const OptimizerConfig::Group& group, const std::string& name) {
  return ::fnmatch(group.match.c_str(), name.c_str(), 0) == 0;
}

auto first_match(const OptimizerConfig& config, const std::string& name) {
  return std::ranges::find_if(config.groups, [&](const auto& group) { return matches(group, name); });
}

[[noreturn]] void refuse_group(size_t index, const std::string& match,
                               std::span<const std::string_view> names) {
  std::string advice = did_you_mean(match, names);
  if (advice.empty() && !names.empty()) {
    advice = fmt::format(" A glob must match a whole name, such as {}, {} or {}.", names.front(),
                         names[names.size() / 2], names.back());
  }
  throw InputError("optimizer.groups[{}]: \"{}\" matches none of the model's tensors.{}", index,
                   excerpt(match), advice);
}

}  // namespace

ParameterGroup group_of(const OptimizerConfig& config, const ParameterSpec& parameter) {
  ParameterGroup group{config};
  group.optimizer.groups = std::vector<OptimizerConfig::Group>();
  if (!parameter.decays) group.optimizer.weight_decay = 0;

  if (const auto rule = first_match(config, parameter.name); rule != config.groups.end()) {
    group.optimizer.type = rule->type.value_or(config.type);
    group.optimizer.weight_decay = rule->weight_decay.value_or(group.optimizer.weight_decay);
    group.lr_scale = rule->lr_scale;
  }
  if (group.optimizer.type == OptimizerType::Muon) {
    if (!parameter.hidden_matrix) group.optimizer.type = OptimizerType::AdamW;
    const double lr = parameter.hidden_matrix ? config.muon_lr : config.adam_lr;
    if (lr != OptimizerConfig::kSameAsLr && config.lr > 0) group.lr_scale *= lr / config.lr;
  }
  if (parameter.role == Role::Trained) group.state = group.optimizer.state_names();
  return group;
}

void check_groups(const OptimizerConfig& config, std::span<const LayerSpec> specs, const Notify& notify) {
  std::vector<std::string_view> names;
  std::vector<bool> applies(config.groups.size());
  bool has_matrices = false;
  for (const LayerSpec& layer : specs) {
    for (const ParameterSpec& parameter : layer.parameters) {
      names.emplace_back(parameter.name);
      if (parameter.role != Role::Trained) continue;
      has_matrices = has_matrices || parameter.hidden_matrix;
      if (const auto rule = first_match(config, parameter.name); rule != config.groups.end())
        applies[rule - config.groups.begin()] = true;
    }
  }
  for (size_t i = 0; i < applies.size(); ++i) {
    if (applies[i]) continue;
    const OptimizerConfig::Group& group = config.groups[i];
    if (std::ranges::none_of(names, [&](std::string_view name) { return matches(group, std::string(name)); }))
      refuse_group(i, group.match, names);
    notify(
        fmt::format("optimizer.groups[{}] has no effect: all that \"{}\" matches is frozen, or is in an "
                    "earlier group",
                    i, excerpt(group.match)));
  }
  if (config.type == OptimizerType::Muon && !has_matrices)
    notify("Muon has no hidden matrix to train here, so AdamW updates every trained parameter, at adam_lr");
}

}  // namespace baton
