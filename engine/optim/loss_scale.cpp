#include "engine/optim/loss_scale.h"

#include <algorithm>
#include <cmath>

namespace baton {
namespace {

bool is_fixed(const LossScaleConfig& config) { return config.loss_scale != 0; }

}  // namespace

void start_loss_scale(const LossScaleConfig& config, RunState& state) {
  if (is_fixed(config)) {
    state.loss_scale = config.loss_scale;
  } else if (state.loss_scale == 0) {
    state.loss_scale = std::exp2(static_cast<double>(config.initial_scale_power));
    state.loss_scale_clean_steps = 0;
    state.loss_scale_hysteresis = config.hysteresis;
  } else {
    state.loss_scale_hysteresis = std::min(state.loss_scale_hysteresis, config.hysteresis);
  }
}

void count_clean_step(const LossScaleConfig& config, RunState& state) {
  if (is_fixed(config)) return;
  const int64_t clean = state.loss_scale_clean_steps++;
  const bool doubles = clean > 0 && clean % config.loss_scale_window == 0;
  if (doubles) state.loss_scale *= 2;
  if (doubles || config.consecutive_hysteresis) state.loss_scale_hysteresis = config.hysteresis;
}

bool count_overflow(const LossScaleConfig& config, RunState& state) {
  if (is_fixed(config)) return false;
  const bool has_room = state.loss_scale > config.min_loss_scale;
  state.loss_scale_clean_steps = 0;
  if (state.loss_scale_hysteresis > 1) {
    --state.loss_scale_hysteresis;
  } else {
    state.loss_scale = std::max(state.loss_scale / 2, config.min_loss_scale);
  }
  return has_room;
}

}  // namespace baton
