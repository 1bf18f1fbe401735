#include "engine/run/save_schedule.h"

#include <utility>

namespace baton {

bool SaveSchedule::should_save(const CheckpointConfig& config, const RunState& state,
                               const Communicator& world) {
  if (config.interval > 0 && state.step % config.interval == 0) is_pending_ = true;
  if (!is_pending_ && config.interval_minutes > 0)
    is_pending_ = world.max(since_save_.seconds() >= 60 * config.interval_minutes ? 1 : 0) == 1;
  return state.skipped_in_a_row == 0 && std::exchange(is_pending_, false);
}

void SaveSchedule::restart() {
  is_pending_ = false;
  since_save_.lap();
}

}  // namespace baton
