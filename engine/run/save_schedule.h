#pragma once

#include <baton/config.h>

#include "base/stopwatch.h"
#include "checkpointing/manifest.h"
#include "engine/comm/communicator.h"

namespace baton {

// Decides when to save a checkpoint, for the command and for the library. A save falls due every
// `checkpoint.interval` steps, and `checkpoint.interval_minutes` after the last one. If the latest step was
// not finite, the weights may be ruined, so the save is put off until a step is finite again.
class SaveSchedule {
 public:
  // Whether to save now. All ranks call it together after each step, and get one answer whatever their clocks
  // say. It answers true only once for each save that falls due.
  bool should_save(const CheckpointConfig& config, const RunState& state, const Communicator& world);

  // Call it after any save: the minutes count from now, and no save is pending.
  void restart();

 private:
  Stopwatch since_save_;
  bool is_pending_ = false;
};

}  // namespace baton
