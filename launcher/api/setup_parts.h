#pragma once

#include <baton/session.h>

#include <optional>

#include "engine/run/checkpoint_search.h"
#include "engine/run/resume_guard.h"
#include "launcher/runtime/placement.h"

namespace baton {

// What a PipelineEngine is built from. A Session fills it in from a program's config, and a command from its
// own.
struct Setup::Parts {
  Job& job;
  Config config;  // Its `train_steps` are what the scheduler spans.
  Device device;

  // The first of these that is there gives the weights.
  std::optional<IntactCheckpoint> checkpoint;
  std::optional<StoredModel> origin;

  Placer place;  // If empty, `place_model`.

  bool only_counts_micro_batches = false;  // The config gave no size, so each batch sets its own.
  States states = [](std::string_view) { return true; };

  // The scheduler before its defaults were scaled to `train_steps`. A program that resumes scales them again.
  SchedulerConfig stated_scheduler = config.scheduler;
};

inline Setup make_setup(Setup::Parts parts) {
  return Setup(std::make_shared<const Setup::Parts>(std::move(parts)));
}

}  // namespace baton
