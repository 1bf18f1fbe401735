// What `baton plan --search` prints.

#include <fmt/ranges.h>

#include "base/units.h"
#include "base/wording.h"
#include "configs/names.h"
#include "engine/plan/report.h"
#include "engine/plan/report_format.h"
#include "engine/plan/step_time.h"
#include "engine/plan/table.h"

namespace baton {
namespace {

std::string layout_table(std::span<const Layout> layouts) {
  Table table;
  const auto add = [&](const char* title, const auto& cell, const std::optional<std::string>& usual = {},
                       Table::Align align = Table::Align::Right) {
    table.add(
        title, layouts, [&](const Layout& layout) { return fmt::to_string(cell(layout.config)); }, usual,
        align);
  };
  constexpr auto kLeft = Table::Align::Left;
  table.add("step", layouts, [](const Layout& layout) { return describe_seconds(layout.step_seconds); });
  add("tensor", [](const Config& c) { return c.tensor_parallel_size; }, "1");
  add("sequence", [](const Config& c) { return c.sequence_parallel_size; }, "1");
  add("stages", [](const Config& c) { return c.pipeline.stages; });
  add("expert", [](const Config& c) { return c.expert_parallel_size; }, "1");
  add(
      "schedule", [](const Config& c) { return describe_schedule(c.pipeline.schedule, c.pipeline.chunks); },
      {}, kLeft);
  add("partition", [](const Config& c) { return name_of(c.pipeline.partition.method); }, "cost", kLeft);
  add("recompute", [](const Config& c) { return describe_recompute(c.recompute); }, {}, kLeft);
  add("ZeRO", [](const Config& c) { return c.zero_stage; });
  add("offload", [](const Config& c) { return c.offload_optimizer ? "yes" : "no"; }, "no");
  add("micro", [](const Config& c) { return c.batch.micro; });
  table.add("bubble", layouts,
            [](const Layout& layout) { return fmt::format("{:.1f}%", 100 * layout.bubble_fraction); });
  table.add("peak", layouts, bytes_in(&Layout::peak_bytes));
  table.add("plain layout", layouts, [](const Layout& layout) { return layout.plain; }, "", kLeft);
  return table.text();
}

// On one line, to be pasted.
std::string flags(const Layout& layout) {
  std::string text = fmt::format("  --set {}\n", fmt::join(layout.overrides, " --set "));
  if (layout.changes_bits.empty()) return text + "These give the same bits as the config without them.\n";
  return text + fmt::format("These change the bits, by rounding, because they change {}.\n",
                            listed(layout.changes_bits, "and"));
}

std::string describe_run(const Layout& layout) {
  const std::optional<double> run = run_seconds(layout.config, layout.step_seconds);
  return fmt::format(
      "{} tokens/s{}, limited by {}", describe_speed(tokens_per_second(layout.config, layout.step_seconds)),
      run ? fmt::format(", or {} for the run", describe_seconds(*run)) : "", describe_cause(layout.limit));
}

}  // namespace

std::string describe_search(const SearchResult& result, const HardwareRates& hardware) {
  std::string machine = plural(result.ranks, "rank");
  if (result.device_memory > 0)
    machine += fmt::format(" of {}, with a tenth left free", format_bytes(result.device_memory));
  if (result.ranked.empty()) {
    const Layout& closest = *result.closest;
    return fmt::format(
        "No layout fits {}. The closest needs {}, which is {} too much:\n{}\n{}"
        "The step's time is an estimate. Use more ranks, larger devices or a shorter model.seq_length.\n",
        machine, format_bytes(closest.peak_bytes),
        format_bytes(closest.peak_bytes - usable_memory(result.device_memory)), layout_table({&closest, 1}),
        flags(closest));
  }
  const Layout& best = result.ranked.front();
  std::string misses;
  for (const Layout& layout : result.too_large)
    misses += fmt::format("{} does not fit: it needs {}.\n", layout.plain, format_bytes(layout.peak_bytes));
  return fmt::format(
      "The fastest layouts for a batch of {} on {}:\n{}{}"
      "Times are estimates for {}.\n\n"
      "The first gives about {}. For it, add:\n{}",
      format_count(best.config.batch.global), machine, layout_table(result.ranked), misses,
      describe_hardware(best.config, hardware, result.ranks), describe_run(best), flags(best));
}

}  // namespace baton
