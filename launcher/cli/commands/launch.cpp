// `baton launch`: trains under mpirun, and starts the job again after a failure.

#include <filesystem>

#include "base/files.h"
#include "configs/layout.h"
#include "engine/device/accelerator.h"
#include "launcher/cli/commands/commands.h"
#include "launcher/cli/loaded_model.h"
#include "launcher/runtime/launchers.h"
#include "launcher/runtime/mpirun_command.h"
#include "launcher/runtime/supervisor.h"

namespace baton {
namespace {

constexpr int64_t kDefaultRestarts = 3;

void require_no_launcher() {
  const std::optional<Launch> outer = find_launch();
  if (!outer || (outer->by_srun && outer->copies == 1 && !outer->joins_mpi)) return;
  const std::string_view name = outer->by_srun ? "srun" : "mpirun";
  throw InputError(
      "`baton launch` starts mpirun itself, so it cannot run inside {0}. Leave {0} out, as in `baton launch "
      "-np {1} CONFIG`, or leave out the word launch.",
      name, std::max<int64_t>(outer->copies, 1));
}

// Each rank's command. It names this very binary, whatever PATH holds.
std::vector<std::string> training_command(const Arguments& arguments) {
  std::vector<std::string> words{std::filesystem::read_symlink("/proc/self/exe"), "train"};
  for (const std::string& file : arguments.operands) {
    if (!std::filesystem::is_regular_file(file))
      throw InputError("{} is not a regular file, so the ranks cannot read it too. Save the config first.",
                       file);
    words.push_back(file);
  }
  for (const std::string_view option : {"set", "base"}) {
    for (const std::string& value : arguments.all(option))
      words.push_back(fmt::format("--{}={}", option, value));
  }
  for (const std::string_view flag : {"dry-run", "debug"}) {
    if (arguments.has(flag)) words.push_back(fmt::format("--{}", flag));
  }
  return words;
}

std::vector<std::string> job_command(const Arguments& arguments, const Config& config) {
  const bool may_use_gpus = config.device != DeviceChoice::Cpu && accelerator() != nullptr;
  std::vector<std::string> words =
      prepare_mpirun({.ranks = arguments.integer("np", 0, 1, 1 << 20),
                      .gpus = may_use_gpus ? accelerator()->visible_gpus().gpus : 0,
                      .fewest_ranks = fewest_ranks(config),
                      .arguments = arguments.passed_on});
  for (const std::string& word : training_command(arguments)) words.push_back(word);
  return words;
}

ExitStatus launch(Job& job, const Arguments& arguments) {
  together(job.world(), require_no_launcher);
  // The ranks read and check the whole config.
  const Config config =
      arguments.settings->peek({"output_dir", "device", "pipeline.stages", "tensor_parallel.size",
                                "sequence_parallel.size", "expert_parallel.size"});
  RestartPolicy policy(arguments.integer("restarts", arguments.has("dry-run") ? 0 : kDefaultRestarts, 0));

  catch_signals_for_job();
  while (true) {
    pass_on_time(job.clock());
    const auto [status, message] = policy.decide(
        supervise(job_command(arguments, config), expand_home(config.output_dir), job.notifier()));
    if (status && message.empty()) return *status;
    if (status) throw Exit({*status, message});
    job.console().warning(message);
  }
}

}  // namespace

Command launch_command() {
  return {.name = "launch",
          .summary = "Train on several ranks, and start again after a failure; Ctrl-C saves",
          .operands = Command::Operands::Configs,
          .options = {{"np", "N",
                       "Ranks in all (default: one for each GPU, or the fewest that the layout needs)"},
                      {"restarts", "K", "How often to start again (default: 3)"},
                      {"dry-run", "", "Do a few steps and write nothing"},
                      kBaseOption},
          .run = launch,
          .passes_on = "MPIRUN ARGUMENT"};
}

}  // namespace baton
