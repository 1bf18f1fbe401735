#pragma once

#include <baton/optimizer_config.h>
#include <baton/spec.h>

#include <string>
#include <vector>

namespace baton {

// How one parameter is updated, as a `param_group` says it in torch.optim.
struct ParameterGroup {
  OptimizerConfig optimizer;       // The update rule, with this group's weight decay.
  double lr_scale = 1;             // Multiplies the scheduler's rate.
  std::vector<std::string> state;  // The names of the fp32 tensors that the rule keeps. None if it is frozen.
};

// The first of the config's groups that matches the parameter's name overrides the config's own settings.
ParameterGroup group_of(const OptimizerConfig& config, const ParameterSpec& parameter);

}  // namespace baton
