#pragma once

#include <nlohmann/json_fwd.hpp>

#include "data/jinja/value.h"

namespace baton::jinja {

// The value of some JSON, which must outlive it. All its strings and keys get this Provenance::origin.
Value from_json(Runtime& runtime, const nlohmann::ordered_json& json, int32_t origin = 0);

}  // namespace baton::jinja
