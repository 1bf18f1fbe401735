#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace baton {

enum class OptimizerType { Sgd, Adam, AdamW, RmsProp, Adagrad, Lion, Lamb };

// Holds the parameters of every type, at that type's defaults; a type reads only its own.
struct OptimizerConfig {
  OptimizerType type = OptimizerType::AdamW;
  double lr = 1e-3;
  double weight_decay = 0;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  bool adam_w_mode = true;      // Adam
  bool bias_correction = true;  // Adam, AdamW, Lamb
  double momentum = 0;          // SGD, RMSprop
  double dampening = 0;         // SGD
  bool nesterov = false;        // SGD
  double alpha = 0.99;          // RMSprop
  bool centered = false;        // RMSprop
  double lr_decay = 0;          // Adagrad
  double min_coeff = 0.01;      // Lamb
  double max_coeff = 10;        // Lamb

  // Other settings for the parameters whose names match a glob. The first match wins. No key sets these yet.
  struct Group {
    std::string match;
    std::optional<OptimizerType> type;
    std::optional<double> weight_decay;
    double lr_scale = 1;
  };
  std::vector<Group> groups = {};

  // The fp32 values that the optimizer keeps beside each weight, named as in torch.optim.
  std::vector<std::string> state_names() const;
  int state_count() const { return static_cast<int>(state_names().size()); }
};

// DeepSpeed's schedulers, and Annealing, which is GPT-NeoX's.
enum class SchedulerType { Constant, Warmup, WarmupDecay, WarmupCosine, OneCycle, Annealing };
enum class WarmupType { Log, Linear };
enum class DecayStyle { Constant, Linear, Cosine, Exponential };

// Fields are named after the keys of `scheduler.params`.
struct SchedulerConfig {
  static constexpr int64_t kScaled = -1;  // A number of steps that `scaled_to` has yet to choose.

  SchedulerType type = SchedulerType::Constant;
  int64_t total_num_steps = 0;  // 0 is the run's length.

  int64_t warmup_num_steps = kScaled;
  WarmupType warmup_type = WarmupType::Log;
  double warmup_min_lr = 0;
  double warmup_max_lr = 1e-3;
  double warmup_min_ratio = 0;
  double cos_min_ratio = 1e-4;

  double cycle_min_lr = 0;
  double cycle_max_lr = 0;
  int64_t cycle_first_step_size = kScaled;
  int64_t cycle_second_step_size = kScaled;
  int64_t cycle_first_stair_count = 0;
  int64_t cycle_second_stair_count = 0;
  int64_t decay_step_size = 0;
  double decay_lr_rate = 0;
  bool cycle_momentum = true;
  double cycle_min_mom = 0.8;
  double cycle_max_mom = 0.9;
  double decay_mom_rate = 0;

  DecayStyle decay_style = DecayStyle::Linear;
  double warmup_fraction = 0.01;
  double min_lr = 0;

  // Whether the learning rate decays over the run's length, and so depends on it.
  bool follows_run_length() const;

  // With each `kScaled` replaced by DeepSpeed's default, or by fewer steps if the run is too short for that.
  // A `run_length` of 0 is unknown. A resumed run passes its `saved` scheduler, whose warm-up never grows.
  SchedulerConfig scaled_to(int64_t run_length, const SchedulerConfig* saved = nullptr) const;
};

// Fields are named after the keys of `fp16`.
struct LossScaleConfig {
  double loss_scale = 0;  // 0 is dynamic.
  int64_t initial_scale_power = 16;
  int64_t loss_scale_window = 1000;
  int64_t hysteresis = 2;
  bool consecutive_hysteresis = false;
  double min_loss_scale = 1;
};

}  // namespace baton
