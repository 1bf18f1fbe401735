#include "base/units.h"
#include "configs/resolve.h"
#include "engine/elastic/phase_report.h"
#include "engine/plan/parameter_groups.h"
#include "engine/plan/report.h"
#include "engine/plan/search.h"
#include "launcher/cli/commands/commands.h"
#include "launcher/runtime/device.h"
#include "launcher/runtime/sources.h"
#include "layers/gpt.h"

namespace baton {
namespace {

constexpr int64_t kMostRanks = int64_t{1} << 20;

void search(Job& job, const Arguments& arguments, const Config& config, int64_t ranks, int64_t memory) {
  const auto kernels = choose_kernels(config);
  const SearchResult result = search_layouts(
      config,
      [&](const Config& tried) { return freeze_specs(gpt_specs(tried, kernels), {tried.freeze.layers}); },
      ranks, memory, arguments.integer("ranks-per-node", kUsualNodeRanks, 1, kMostRanks));
  if (arguments.has("json")) job.console().write(search_json(result));
  if (result.ranked.empty()) throw InputError("{}", describe_search(result));
  if (!arguments.has("json")) job.console().write(describe_search(result));
}

void show(Job& job, const Arguments& arguments, Config config, int64_t ranks, int64_t memory) {
  settle_batch(config, ranks, std::nullopt, job.notifier());
  const int64_t node_ranks = arguments.integer("ranks-per-node", ranks, 1, kMostRanks);
  std::vector<int64_t> nodes(ranks);
  for (int64_t rank = 0; rank < ranks; ++rank) nodes[rank] = rank / node_ranks;
  require_tensor_groups_on_nodes(config, nodes);
  if (config.pipeline.partition.method == PartitionMethod::Profile) {
    job.console().notice(
        "the profile partition times the layers when training starts; this plan counts their operations");
  }
  const Phases phases(config, gpt_specs(config, choose_kernels(config)), ranks, memory);
  phases.explain(job.notifier());
  const auto [specs, plan] = phases.place({config.freeze.layers});
  job.console().write(arguments.has("json")
                          ? add_phases_json(plan_json(config, specs, plan), config, phases)
                          : describe_plan(config, specs, plan) + describe_phases(config, phases));
  if (memory > 0 && plan.peak_bytes() > memory) {
    job.console().warning(fmt::format(
        "the fullest rank needs {}, which is {} more than --device-memory. --search finds layouts that fit",
        format_bytes(plan.peak_bytes()), format_bytes(plan.peak_bytes() - memory)));
  }
}

// The names of the tensors do not depend on the batch, which a search has yet to choose.
void check_optimizer_groups(Job& job, Config config) {
  config.batch.micro = 1;
  check_groups(config.optimizer, gpt_specs(config, choose_kernels(config)), job.notifier());
}

ExitStatus plan(Job& job, const Arguments& arguments) {
  Config config = configure(job, *arguments.settings, ModelParts::Config).config;
  settle_vocabulary(job, config);
  together(job.world(), [&] {
    if (!job.world().is_first()) return;
    settle_precision(config);
    assume_batch(config, job.notifier());
    check_optimizer_groups(job, config);
    const int64_t ranks = arguments.integer(
        "ranks", job.world().size() > 1 ? job.world().size() : fewest_ranks(config), 1, kMostRanks);
    const int64_t memory = arguments.has("device-memory")
                               ? parse_bytes(arguments.string("device-memory"), "--device-memory")
                               : 0;
    (arguments.has("search") ? search(job, arguments, config, ranks, memory)
                             : show(job, arguments, config, ranks, memory));
  });
  return ExitStatus::Finished;
}

}  // namespace

Command plan_command() {
  return {"plan",
          "Check a config and show its partition, schedule, memory and traffic, with no data or weights",
          Command::Operands::Configs,
          {{"ranks", "N", "The job's ranks (default: the fewest that the config runs on)"},
           {"search", "", "Rank the layouts that fit, and print the flags of the best"},
           {"device-memory", "SIZE", "What one rank may use, such as 80GB (default: no limit)"},
           {"ranks-per-node", "N", "A tensor group must fit in a node (default for --search: 8)"},
           {"json", "", "Print JSON"}},
          plan};
}

}  // namespace baton
