#pragma once

// Defaults and rules that earlier versions had wrong. A run that began under a wrong one continues under the
// corrected one. A checkpoint's format shows which corrections it predates, so the user is told of each until
// the run has saved again.

#include <string>
#include <vector>

#include "engine/run/resume_guard.h"

namespace baton {

struct Correction {
  std::string text;               // How the run goes on now. Empty if it is not affected.
  std::vector<std::string> keys;  // The changes of config that this explains.
};

// The corrections that affect this run, the most important first.
std::vector<Correction> corrections(const Resumption& run);

}  // namespace baton
