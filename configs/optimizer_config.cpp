#include <baton/optimizer_config.h>

#include <algorithm>

namespace baton {

std::vector<std::string> OptimizerConfig::state_names() const {
  std::vector<std::string> names;
  switch (type) {
    case OptimizerType::Sgd:
      if (momentum != 0) names.emplace_back("momentum_buffer");
      return names;
    case OptimizerType::RmsProp:
      names.emplace_back("square_avg");
      if (momentum != 0) names.emplace_back("momentum_buffer");
      if (centered) names.emplace_back("grad_avg");
      return names;
    case OptimizerType::Adagrad:
      return {"sum"};
    case OptimizerType::Lion:
      return {"exp_avg"};
    case OptimizerType::Muon:
      return {"momentum_buffer"};
    case OptimizerType::Adam:
    case OptimizerType::AdamW:
    case OptimizerType::Lamb:
      break;
  }
  return {"exp_avg", "exp_avg_sq"};
}

bool SchedulerConfig::follows_run_length() const {
  using enum SchedulerType;
  if (total_num_steps > 0) return false;
  if (type == WarmupStableDecay) return decay_num_steps != 0;
  return type == WarmupDecay || type == WarmupCosine || type == Annealing;
}

SchedulerConfig SchedulerConfig::scaled_to(int64_t run_length, const SchedulerConfig* saved) const {
  const int64_t length = length_in(run_length);
  SchedulerConfig scaled = *this;
  const auto choose = [&](int64_t SchedulerConfig::* field, int64_t most, int64_t parts_of_run) {
    if (scaled.*field != kScaled) return;
    if (saved != nullptr && saved->*field != kScaled) most = std::min(most, saved->*field);
    scaled.*field = length > 0 ? std::min(most, std::max<int64_t>(length / parts_of_run, 1)) : most;
  };
  choose(&SchedulerConfig::warmup_num_steps, 1000, 10);
  choose(&SchedulerConfig::cycle_first_step_size, 2000, 2);
  if (cycle_second_step_size == kScaled) scaled.cycle_second_step_size = scaled.cycle_first_step_size;

  // Of a warm-up and a decay, the one that is not stated gives way to the other.
  if (type == SchedulerType::WarmupStableDecay && length > 0) {
    if (decay_num_steps == kScaled) {
      scaled.decay_num_steps = std::clamp<int64_t>(length - scaled.warmup_num_steps, 0, length / 5);
    } else if (warmup_num_steps == kScaled) {
      scaled.warmup_num_steps = std::clamp<int64_t>(length - decay_num_steps, 0, scaled.warmup_num_steps);
    }
  }
  return scaled;
}

}  // namespace baton
