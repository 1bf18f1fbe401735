#pragma once

// Defaults and rules that earlier versions had wrong. A run that began under one goes on with the right one.
// A checkpoint's format tells which corrections it predates, so a run hears of each until it has saved again.

#include <string>
#include <vector>

#include "engine/run/resume_guard.h"

namespace baton {

struct Correction {
  std::string text;               // How the run goes on now. Empty if it is not affected.
  std::vector<std::string> keys;  // The changes of config that this explains.
};

// Those that affect this run, the weightiest first.
std::vector<Correction> corrections(const Resumption& run);

}  // namespace baton
