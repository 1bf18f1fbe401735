#pragma once

// The phases of a run that freezes, as `baton plan` shows them.

#include <string>

#include "engine/elastic/phases.h"

namespace baton {

// Such as "the embedding and 4 of 12 blocks".
std::string describe_frozen(int64_t frozen, int64_t blocks);

// A table with a row for each frozen count, up to the run's end where that is known without the data. Empty
// if nothing freezes.
std::string describe_phases(const Config& config, const Phases& phases);

// The text of a JSON object, with the same under "phases".
std::string add_phases_json(const std::string& object, const Config& config, const Phases& phases);

}  // namespace baton
