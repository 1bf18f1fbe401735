#pragma once

#include <optional>

#include "engine/plan/placement.h"
#include "engine/run/checkpoint_search.h"
#include "engine/run/resume_guard.h"
#include "launcher/runtime/device.h"
#include <baton/session.h>

namespace baton {

// A session fills these in from a program's config, and a command from its own.
struct Setup::Parts {
  Job& job;
  Config config;  // Its `train_steps` are what the scheduler spans.
  Device device;

  // The first of these that is there gives the weights.
  std::optional<IntactCheckpoint> checkpoint;
  std::optional<StoredModel> origin;

  // Lays the layers out, where that is more than `place_model`.
  std::function<Placement(std::vector<LayerSpec>)> place;

  bool only_counts_micro_batches = false;  // The config gave no size, so each batch sets its own.
  States states = [](std::string_view) { return true; };
};

inline Setup make_setup(Setup::Parts parts) {
  return Setup(std::make_shared<const Setup::Parts>(std::move(parts)));
}

}  // namespace baton
