#include <algorithm>

#include "base/wording.h"
#include "configs/keys/keys.h"
#include "configs/names.h"

namespace baton {
namespace {

using enum Change::Effect;

// The condition of a parameter that only `types` have.
template <typename Type>
Condition parameter_of(std::string_view section, Type chosen, std::initializer_list<Type> types) {
  std::vector<std::string> names;
  for (const Type type : types) names.emplace_back(name_of(type));
  return {std::ranges::count(types, chosen) > 0, fmt::format("{}.type is {}", section, listed(names, "or")),
          true};
}

Condition has_betas(const OptimizerConfig& optimizer) {
  using enum OptimizerType;
  return parameter_of("optimizer", optimizer.type, {Adam, AdamW, Lion, Lamb, Muon});
}

void add_update_keys(OptimizerConfig& o, const SchedulerConfig& scheduler, Keys& keys) {
  using enum OptimizerType;
  const auto of = [&](std::initializer_list<OptimizerType> types) {
    return parameter_of("optimizer", o.type, types);
  };
  const bool cycled = scheduler.type == SchedulerType::OneCycle && scheduler.cycle_momentum;
  Condition adam = of({Adam});
  adam.strict = o.type != AdamW;  // DeepSpeed accepts the flag with AdamW, and ignores it.

  keys.add(
      "optimizer.type", choice(o.type, kOptimizerNames), Numerics,
      "The update rule. Norms and biases take no weight decay. Muon leaves all but the blocks' matrices to "
      "AdamW.");
  keys.add("optimizer.params.lr", &o.lr, Numerics,
           "The learning rate, or its peak under a scheduler. With init_from the default is 5e-5 for Adam "
           "and AdamW, 1e-5 for RMSprop and Lion, and 1e-4 for the others.")
      .within(kNonNegative);
  keys.add("optimizer.params.betas", Betas{&o.beta1, &o.beta2}, Numerics,
           "Decay rates of the two moving averages.")
      .within(kBelowOne)
      .only_if(has_betas(o))
      .only_if({!cycled, "OneCycle's cycle_momentum is off"});
  keys.add("optimizer.params.eps", &o.eps, Numerics, "Added to the denominator.")
      .within(kNonNegative)
      .only_if(of({Adam, AdamW, RmsProp, Adagrad, Lamb, Muon}));
  keys.add("optimizer.params.weight_decay", &o.weight_decay, Numerics, "Weight decay.").within(kNonNegative);
  keys.add("optimizer.params.adam_w_mode", &o.adam_w_mode, Numerics,
           "Decay as AdamW does; false adds the decay to the gradient.")
      .only_if(adam);
  keys.add("optimizer.params.bias_correction", &o.bias_correction, Numerics,
           "Correct the averages for their start at zero.")
      .only_if(of({Adam, AdamW, Lamb}));
  keys.add("optimizer.params.momentum", &o.momentum, Numerics, "Momentum.")
      .within(kUnit)
      .only_if(of({Sgd, RmsProp, Muon}));
  keys.add("optimizer.params.dampening", &o.dampening, Numerics, "Dampening of the momentum.")
      .within(kUnit)
      .only_if(of({Sgd}))
      .only_if({o.momentum > 0, "momentum is above 0"});
  keys.add("optimizer.params.nesterov", &o.nesterov, Numerics, "Nesterov momentum.").only_if(of({Sgd, Muon}));
  keys.add("optimizer.params.alpha", &o.alpha, Numerics, "Decay rate of the mean square.")
      .within(kUnit)
      .only_if(of({RmsProp}));
  keys.add("optimizer.params.centered", &o.centered, Numerics,
           "Divide by the deviation rather than the root mean square.")
      .only_if(of({RmsProp}));
  keys.add("optimizer.params.lr_decay", &o.lr_decay, Numerics, "Update k uses lr / (1 + (k - 1) lr_decay).")
      .within(kNonNegative)
      .only_if(of({Adagrad}));
  keys.add("optimizer.params.min_coeff", &o.min_coeff, Numerics, "The smallest trust ratio.")
      .within(kNonNegative)
      .only_if(of({Lamb}));
  keys.add("optimizer.params.max_coeff", &o.max_coeff, Numerics, "The largest trust ratio.")
      .within(kPositive)
      .only_if(of({Lamb}));
}

void add_muon_keys(OptimizerConfig& o, Keys& keys) {
  const Condition muon = parameter_of("optimizer", o.type, {OptimizerType::Muon});
  const auto add = [&](std::string_view name, Field field, std::string_view help) -> Key& {
    return keys.add(name, std::move(field), Numerics, help).only_if(muon);
  };
  add("optimizer.params.muon_lr", &o.muon_lr,
      "The peak rate of the blocks' matrices. A scheduler moves it in proportion to lr.")
      .within(kNonNegative)
      .by_default("lr");
  add("optimizer.params.adam_lr", &o.adam_lr, "The same for all other parameters.")
      .within(kNonNegative)
      .by_default("lr");
  add("optimizer.params.ns_steps", &o.ns_steps, "Newton-Schulz iterations for each matrix.").within({1, 99});
  add("optimizer.params.adjust_lr_fn", choice(o.adjust_lr_fn, kMuonScaleNames),
      "A matrix's step is scaled by sqrt(max(1, rows / columns)), or by 0.2 sqrt(max(rows, columns)) to "
      "match AdamW's.");
}

void add_scheduler_keys(SchedulerConfig& s, Keys& keys) {
  using enum SchedulerType;
  const auto of = [&](std::initializer_list<SchedulerType> types) {
    return parameter_of("scheduler", s.type, types);
  };
  const Condition warms = of({Warmup, WarmupDecay, WarmupCosine});
  const Condition absolute = of({Warmup, WarmupDecay});

  keys.add(
      "scheduler.type", choice(s.type, kSchedulerNames), Numerics,
      "How the learning rate moves. AnnealingLR is GPT-NeoX's, WarmupStableDecayLR is transformers', and the "
      "others are DeepSpeed's.");
  keys.add("scheduler.params.total_num_steps", &s.total_num_steps, Numerics,
           "The step at which the decay ends.")
      .within(kPositiveSteps)
      .by_default("the run's length")
      .only_if(of({WarmupDecay, WarmupCosine, Annealing, WarmupStableDecay}));
  keys.add("scheduler.params.warmup_num_steps", &s.warmup_num_steps, Numerics,
           "Length of the warm-up. In DeepSpeed's schedulers, fewer than 2 count as 2.")
      .within(kSteps)
      .by_default("a tenth of the run, up to 1000")
      .only_if(of({Warmup, WarmupDecay, WarmupCosine, WarmupStableDecay}));
  keys.add("scheduler.params.warmup_type", choice(s.warmup_type, kWarmupNames), Numerics,
           "Shape of the warm-up.")
      .only_if(warms);
  keys.add("scheduler.params.warmup_min_lr", &s.warmup_min_lr, Numerics,
           "The rate at the start, and at the end of a decay.")
      .within(kNonNegative)
      .only_if(absolute);
  keys.add("scheduler.params.warmup_max_lr", &s.warmup_max_lr, Numerics,
           "The peak rate. It replaces the optimizer's lr, unless a later file or --set gives that.")
      .within(kNonNegative)
      .by_default("the optimizer's lr")
      .only_if(absolute);
  keys.add("scheduler.params.warmup_min_ratio", &s.warmup_min_ratio, Numerics,
           "The rate at the start, as a share of lr.")
      .within(kUnit)
      .only_if(of({WarmupCosine}));
  keys.add("scheduler.params.cos_min_ratio", &s.cos_min_ratio, Numerics,
           "The rate at the end, as a share of lr.")
      .within(kUnit)
      .only_if(of({WarmupCosine}));
  keys.add("scheduler.params.warmup_fraction", &s.warmup_fraction, Numerics,
           "Length of the linear warm-up, as a share of total_num_steps.")
      .within(kBelowOne)
      .only_if(of({Annealing}));
  keys.add("scheduler.params.decay_style", choice(s.decay_style, kDecayStyleNames), Numerics,
           "Shape of the decay.")
      .only_if(of({Annealing}));
  keys.add("scheduler.params.min_lr", &s.min_lr, Numerics, "The floor of the decay.")
      .within(kNonNegative)
      .only_if(of({Annealing}));
  keys.add("scheduler.params.decay_num_steps", &s.decay_num_steps, Numerics,
           "Length of the decay that ends the run; 0 holds the peak rate to the end.")
      .within(kSteps)
      .by_default("a fifth of the run")
      .only_if(of({WarmupStableDecay}));
  keys.add("scheduler.params.decay_type", choice(s.decay_type, kDecayTypeNames), Numerics,
           "Shape of the decay.")
      .only_if(of({WarmupStableDecay}));
  keys.add("scheduler.params.min_lr_ratio", &s.min_lr_ratio, Numerics,
           "The rate at the start and after the decay, as a share of lr.")
      .within(kUnit)
      .only_if(of({WarmupStableDecay}));
}

void add_cycle_keys(SchedulerConfig& s, const OptimizerConfig& optimizer, Keys& keys) {
  const Condition cycle = parameter_of("scheduler", s.type, {SchedulerType::OneCycle});
  const Condition betas{has_betas(optimizer).holds, "the optimizer has betas"};
  const Condition momentum{s.cycle_momentum && betas.holds, "cycle_momentum is on"};
  const auto add = [&](std::string_view name, Field field, std::string_view help) -> Key& {
    return keys.add(name, std::move(field), Numerics, help).only_if(cycle);
  };
  add("scheduler.params.cycle_min_lr", &s.cycle_min_lr, "The rate at both ends of the cycle.")
      .within(kNonNegative)
      .by_default("required");
  add("scheduler.params.cycle_max_lr", &s.cycle_max_lr,
      "The peak rate. It replaces the optimizer's lr, unless a later file or --set gives that.")
      .within(kNonNegative)
      .by_default("required");
  add("scheduler.params.cycle_first_step_size", &s.cycle_first_step_size, "Steps up.")
      .within(kPositiveSteps)
      .by_default("half of the run, up to 2000");
  add("scheduler.params.cycle_second_step_size", &s.cycle_second_step_size, "Steps down.")
      .within(kPositiveSteps)
      .by_default("cycle_first_step_size");
  add("scheduler.params.cycle_first_stair_count", &s.cycle_first_stair_count,
      "Stairs on the way up; 0 is smooth.")
      .within(kSteps);
  add("scheduler.params.cycle_second_stair_count", &s.cycle_second_stair_count, "Stairs on the way down.")
      .within(kSteps)
      .by_default("cycle_first_stair_count");
  add("scheduler.params.decay_step_size", &s.decay_step_size,
      "After the cycle, d counts intervals of this many steps; 0 is no decay.")
      .within(kSteps);
  add("scheduler.params.decay_lr_rate", &s.decay_lr_rate,
      "The rate is then cycle_min_lr / (1 + d decay_lr_rate).")
      .within(kNonNegative);
  add("scheduler.params.cycle_momentum", &s.cycle_momentum,
      "Move the first beta against the rate, and set the second to 0.99.")
      .only_if(betas);
  add("scheduler.params.cycle_min_mom", &s.cycle_min_mom, "The first beta at the peak.")
      .within(kBelowOne)
      .only_if(momentum);
  add("scheduler.params.cycle_max_mom", &s.cycle_max_mom, "The first beta at both ends.")
      .within(kBelowOne)
      .only_if(momentum);
  add("scheduler.params.decay_mom_rate", &s.decay_mom_rate,
      "After the cycle it is cycle_max_mom (1 + d decay_mom_rate).")
      .within(kNonNegative)
      .only_if(momentum);
}

void add_precision_keys(Precision& precision, LossScaleConfig& scale, Keys& keys) {
  const Condition fp16{precision == Precision::Fp16, "fp16 is enabled"};
  const Condition dynamic{scale.loss_scale == 0, "fp16.loss_scale is 0"};
  const auto add_dynamic = [&](std::string_view name, Field field, std::string_view help) -> Key& {
    return keys.add(name, std::move(field), Numerics, help).only_if(fp16).only_if(dynamic);
  };
  keys.add("fp16.enabled", PrecisionSwitch{&precision, Precision::Fp16}, Numerics,
           "Compute in fp16, with loss scaling and fp32 master weights.");
  keys.add("fp16.loss_scale", &scale.loss_scale, Numerics, "A fixed loss scale; 0 is dynamic.")
      .within(kNonNegative)
      .only_if(fp16);
  add_dynamic("fp16.initial_scale_power", &scale.initial_scale_power, "The scale starts at 2 to this power.")
      .within({0, 64});
  add_dynamic("fp16.loss_scale_window", &scale.loss_scale_window, "Clean steps before it doubles.")
      .within(kPositiveSteps);
  add_dynamic("fp16.hysteresis", &scale.hysteresis, "Overflows before it halves.").within(kSteps);
  add_dynamic("fp16.consecutive_hysteresis", &scale.consecutive_hysteresis, "Count only overflows in a row.");
  add_dynamic("fp16.min_loss_scale", &scale.min_loss_scale, "The smallest scale.").within(kNonNegative);
  keys.add("bf16.enabled", PrecisionSwitch{&precision, Precision::Bf16}, Numerics,
           "Compute in bf16, with fp32 master weights and gradients. \"auto\" is where the device is faster "
           "in it.");
}

}  // namespace

void add_optimizer_keys(Config& c, Keys& keys) {
  keys.add("gradient_clipping", &c.gradient_clipping, Numerics,
           "The largest global norm of the gradient; 0 is off.")
      .within(kNonNegative);
  keys.add("gradient_clipping_value", &c.gradient_clipping_value, Numerics,
           "The largest magnitude of one element, applied second; 0 is off.")
      .within(kNonNegative);
  keys.add("z_loss", &c.z_loss, Numerics,
           "The weight of the mean squared log-partition of the logits. The logged loss leaves it out.")
      .within(kUnit);
  add_update_keys(c.optimizer, c.scheduler, keys);
  add_muon_keys(c.optimizer, keys);
  keys.add("optimizer.groups", &c.optimizer.groups, Numerics,
           "Another rate or weight decay for the tensors whose names match a glob. The first match wins.");
  add_scheduler_keys(c.scheduler, keys);
  add_cycle_keys(c.scheduler, c.optimizer, keys);
  add_precision_keys(c.precision, c.loss_scale, keys);
}

OptimizerConfig optimizer_defaults(OptimizerType type) {
  OptimizerConfig optimizer{.type = type};
  if (type == OptimizerType::RmsProp || type == OptimizerType::Adagrad) optimizer.lr = 1e-2;
  if (type == OptimizerType::Adagrad) optimizer.eps = 1e-10;
  if (type == OptimizerType::Muon) {
    optimizer.momentum = 0.95;
    optimizer.nesterov = true;
  }
  return optimizer;
}

// Adam's rate is the default of Hugging Face's Trainer. At the same rate, RMSprop and Lion take longer steps
// than Adam and the others take shorter ones, so their rates are set to make up for that.
double fine_tuning_rate(OptimizerType type) {
  using enum OptimizerType;
  if (type == Adam || type == AdamW) return 5e-5;
  return type == RmsProp || type == Lion ? 1e-5 : 1e-4;
}

}  // namespace baton
