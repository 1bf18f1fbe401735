#include "engine/plan/report_format.h"

#include <algorithm>
#include <cmath>

#include "base/units.h"
#include "base/wording.h"
#include "configs/names.h"

namespace baton {
namespace {

std::string three_digits(double value) {
  if (value < 99.95) return fmt::format("{:#.3g}", value);
  if (value > 1e18) return fmt::format("{:.2e}", value);
  const double unit = std::pow(10, std::floor(std::log10(value)) - 2);
  return format_count(std::llround(std::round(value / unit) * unit));
}

}  // namespace

std::string describe_recompute(const RecomputeConfig& recompute) {
  const bool plain = recompute.mode == Recompute::Never || recompute.interval == 1;
  return plain ? std::string(name_of(recompute.mode))
               : fmt::format("{} ({})", name_of(recompute.mode), recompute.interval);
}

std::string describe_schedule(ScheduleKind kind, int64_t chunks) {
  return kind == ScheduleKind::Interleaved ? fmt::format("{} ({})", name_of(kind), chunks)
                                           : std::string(name_of(kind));
}

std::string describe_cause(std::string_view name) {
  std::string words(name);
  const bool is_traffic = name.ends_with("_parallel");
  std::ranges::replace(words, '_', is_traffic ? '-' : ' ');
  return is_traffic ? words + " traffic" : words;
}

std::string describe_seconds(double seconds) {
  constexpr double kHour = 3600;
  constexpr double kDay = 24 * kHour;
  if (seconds < 1) return three_digits(1000 * seconds) + " ms";
  if (seconds < 600) return three_digits(seconds) + " s";
  if (seconds < 2 * kHour) return three_digits(seconds / 60) + " min";
  return seconds < kDay ? three_digits(seconds / kHour) + " hours" : three_digits(seconds / kDay) + " days";
}

std::string describe_speed(double tokens_per_second) { return three_digits(tokens_per_second); }

std::string describe_hardware(const Config& config, const HardwareRates& hardware, int64_t ranks) {
  const int64_t node_ranks = hardware.node_ranks(ranks);
  return fmt::format("{}, on {} of {}{}", excerpt(hardware.name),
                     plural((ranks + node_ranks - 1) / node_ranks, "node"), plural(node_ranks, "rank"),
                     hardware.is_gpu ? "" : " with " + plural(hardware.threads(config, ranks), "thread"));
}

}  // namespace baton
