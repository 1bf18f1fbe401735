#include "configs/optimizer_config.h"

namespace baton {

std::vector<std::string> OptimizerConfig::state_slots() const {
  std::vector<std::string> slots;
  switch (type) {
    case OptimizerType::Sgd:
      if (momentum != 0) slots.emplace_back("momentum_buffer");
      return slots;
    case OptimizerType::RmsProp:
      slots.emplace_back("square_avg");
      if (momentum != 0) slots.emplace_back("momentum_buffer");
      if (centered) slots.emplace_back("grad_avg");
      return slots;
    case OptimizerType::Adagrad:
      return {"sum"};
    case OptimizerType::Lion:
      return {"exp_avg"};
    case OptimizerType::Adam:
    case OptimizerType::AdamW:
    case OptimizerType::Lamb:
      break;
  }
  return {"exp_avg", "exp_avg_sq"};
}

bool SchedulerConfig::follows_run_length() const {
  using enum SchedulerType;
  return total_num_steps == 0 && (type == WarmupDecay || type == WarmupCosine || type == Annealing);
}

}  // namespace baton
