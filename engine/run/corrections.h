#pragma once

// Defaults and rules that earlier versions had wrong. A run that began under one goes on with the right one.
// A checkpoint's format tells which corrections it predates, so a run hears of each until it has saved again.

#include <string>
#include <vector>

#include "engine/run/resume_guard.h"

namespace baton {

// A sentence for each correction that changes how this run goes on.
std::vector<std::string> corrections(const Resumption& run);

}  // namespace baton
