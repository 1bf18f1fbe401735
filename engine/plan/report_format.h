#pragma once

// The phrases that the reports of a plan and of a search share.

#include <string>
#include <string_view>

#include "engine/plan/hardware_rates.h"

namespace baton {

std::string describe_recompute(const RecomputeConfig& recompute);  // "always (2)"
std::string describe_schedule(ScheduleKind kind, int64_t chunks);  // "interleaved (4)"
std::string describe_cause(std::string_view name);                 // "data-parallel traffic"

// Estimates have three digits: "15.3 ms", "2.41 hours", "12.5 days", and "1,230,000".
std::string describe_seconds(double seconds);
std::string describe_speed(double tokens_per_second);

// Such as "h100, on 12 nodes of 8 ranks".
std::string describe_hardware(const Config& config, const HardwareRates& hardware, int64_t ranks);

}  // namespace baton
