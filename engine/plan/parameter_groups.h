#pragma once

#include <baton/optimizer_config.h>
#include <baton/spec.h>

#include <span>
#include <string>
#include <vector>

#include "base/error.h"

namespace baton {

// How one parameter is updated, as a `param_group` says it in torch.optim.
struct ParameterGroup {
  OptimizerConfig optimizer;       // The update rule, with this group's weight decay.
  double lr_scale = 1;             // Multiplies the scheduler's rate.
  std::vector<std::string> state;  // The names of the fp32 tensors that the rule keeps. None if it is frozen.

  bool takes_muon() const { return optimizer.type == OptimizerType::Muon && !state.empty(); }
};

// The first of the config's groups that matches the parameter's name overrides the config's own settings.
// Under Muon, any parameter but a hidden matrix gets AdamW.
ParameterGroup group_of(const OptimizerConfig& config, const ParameterSpec& parameter);

// Refuses a group that matches no parameter. Tells of one that changes nothing, and of Muon with no matrix.
void check_groups(const OptimizerConfig& config, std::span<const LayerSpec> specs, const Notify& notify);

}  // namespace baton
