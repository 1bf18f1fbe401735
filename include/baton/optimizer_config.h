#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace baton {

enum class OptimizerType { Sgd, Adam, AdamW, RmsProp, Adagrad, Lion, Lamb, Muon };

// What Muon multiplies the step of a matrix by.
enum class MuonScale {
  Original,       // sqrt(max(1, rows / columns))
  MatchRmsAdamW,  // 0.2 sqrt(max(rows, columns))
};

// Holds the parameters of every type, at that type's defaults; a type reads only its own.
struct OptimizerConfig {
  static constexpr double kSameAsLr = -1;

  OptimizerType type = OptimizerType::AdamW;
  double lr = 1e-3;
  double weight_decay = 0;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  bool adam_w_mode = true;      // Adam
  bool bias_correction = true;  // Adam, AdamW, Lamb
  double momentum = 0;          // SGD, RMSprop, Muon
  double dampening = 0;         // SGD
  bool nesterov = false;        // SGD, Muon
  double alpha = 0.99;          // RMSprop
  bool centered = false;        // RMSprop
  double lr_decay = 0;          // Adagrad
  double min_coeff = 0.01;      // Lamb
  double max_coeff = 10;        // Lamb

  // Muon updates the hidden matrices, and leaves all other parameters to AdamW.
  double muon_lr = kSameAsLr;
  double adam_lr = kSameAsLr;
  int64_t ns_steps = 5;
  MuonScale adjust_lr_fn = MuonScale::Original;

  // Other settings for the parameters whose names match a glob. The first match wins.
  struct Group {
    std::string match;
    std::optional<OptimizerType> type;
    std::optional<double> weight_decay;
    double lr_scale = 1;
  };
  std::vector<Group> groups = {};

  // The fp32 values that the rule keeps beside each weight that it updates, named as in torch.optim.
  std::vector<std::string> state_names() const;
  int state_count() const { return static_cast<int>(state_names().size()); }
};

// DeepSpeed's schedulers; Annealing, which is GPT-NeoX's; and WarmupStableDecay, which is transformers'.
enum class SchedulerType {
  Constant,
  Warmup,
  WarmupDecay,
  WarmupCosine,
  OneCycle,
  Annealing,
  WarmupStableDecay
};
enum class WarmupType { Log, Linear };
enum class DecayStyle { Constant, Linear, Cosine, Exponential };
enum class DecayType { Linear, Cosine, OneMinusSqrt };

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

  int64_t decay_num_steps = kScaled;
  DecayType decay_type = DecayType::Linear;
  double min_lr_ratio = 0;

  // The step at which a decay ends.
  int64_t length_in(int64_t run_length) const { return total_num_steps > 0 ? total_num_steps : run_length; }

  // Whether the learning rate decays over the run's length, and so depends on it.
  bool follows_run_length() const;

  // With each `kScaled` replaced by its default, or by fewer steps if the run is too short for that.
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
