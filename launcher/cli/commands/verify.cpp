// `baton verify` replays some of a run's steps, and compares them bit for bit with its log and its
// checkpoints.

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "base/json_text.h"
#include "base/wording.h"
#include "engine/plan/report.h"
#include "engine/run/log_claim.h"
#include "launcher/cli/commands/commands.h"
#include "launcher/cli/loaded_model.h"
#include "launcher/cli/run_directory.h"
#include "launcher/cli/verify/cause.h"
#include "launcher/cli/verify/range.h"
#include "launcher/cli/verify/replay.h"
#include "launcher/cli/verify/scratch_folder.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// The run may still be training, so only the first rank reads its log and lists its checkpoints.
class Verification {
 public:
  Verification(Job& job, const Arguments& arguments)
      : job_(job),
        world_(job.world()),
        arguments_(arguments),
        folder_(expand_home(arguments.operands.front())),
        store_(fs::current_path() / folder_),
        options_{arguments.all("set"), arguments.string("base")} {}

  ExitStatus run() {
    read_record();
    std::optional<Evidence> difference = start();
    for (int64_t step = range_.from + 1; step <= range_.to && !difference; ++step) difference = check(step);
    if (arguments_.has("json")) {
      print_json(difference);
    } else {
      print_text(difference);
    }
    return difference ? ExitStatus::Failed : ExitStatus::Finished;
  }

 private:
  void read_record() {
    job_.activity().begin("reading the run's record");
    together(world_, [&] {
      const auto option = [&](std::string_view name, int64_t least) {
        return arguments_.has(name) ? std::optional(arguments_.integer(name, 0, least)) : std::nullopt;
      };
      const std::optional<int64_t> from = option("from", 0);
      const std::optional<int64_t> steps = option("steps", 1);
      if (!fs::is_directory(folder_) || !is_taken(metrics_file_in(folder_))) {
        throw InputError("{} is not a run's output_dir, or has lost its log: there is no {}.",
                         folder_.string(), metrics_file_in(folder_).string());
      }
      history_.emplace(folder_);
      if (!world_.is_first()) return;
      log_.emplace(metrics_file_in(folder_), from.value_or(0));
      range_ = choose_range(folder_, *history_, log_->last_step(), from, steps, job_.notifier());
    });
    world_.broadcast(bytes_of(range_), 0);
  }

  bool on_first_rank(const std::function<bool()>& condition) const {
    return !on_first(world_, [&] { return condition() ? "yes" : ""; }).empty();
  }

  fs::path checkpoint_of(int64_t step) const { return store_.path_of(CheckpointStore::name_of(step)); }

  bool has_checkpoint(int64_t step) const {
    return on_first_rank([&] { return is_taken(checkpoint_of(step)); });
  }

  static Evidence damaged(int64_t step, std::string damage) {
    if (damage.ends_with('.')) damage.pop_back();
    return {.step = step, .discrepancies = {{"checkpoint", std::move(damage)}}, .is_damaged_file = true};
  }

  // Paths that the user has given start where the command was given.
  void open_in_directory_of(const HistoryEntry& entry, const std::function<void()>& open) const {
    const auto is_path = [](const std::string& set) {
      return set.starts_with("data") || set.starts_with("init_from");
    };
    const bool has_paths = arguments_.has("base") || std::ranges::any_of(options_.overrides, is_path);
    open_in_run_directory(job_, has_paths ? "" : entry.directory, open);
  }

  std::optional<Evidence> start() {
    const HistoryEntry& entry = history_->at(range_.from + 1);
    std::optional<IntactCheckpoint> checkpoint;
    const bool is_saved = has_checkpoint(range_.from);
    if (!is_saved && range_.from == 0) {
      options_.origin_digest = on_first(world_, [&] { return recorded_origin(); });
    } else if (!is_saved && entry.branches && entry.step == range_.from) {
      open_in_directory_of(entry, [&] { checkpoint = open_branch_point(entry); });
    } else {
      std::string damage;
      checkpoint = open_checkpoint(checkpoint_of(range_.from), world_, damage);
      if (!checkpoint && has_checkpoint(range_.from)) return damaged(range_.from, damage);
      if (!checkpoint) {
        throw AgreedExit(
            {ExitStatus::BadInput, fmt::format("the run has just pruned its checkpoint of step {}. Choose a "
                                               "later one with --from, or protect one with a KEEP file.",
                                               range_.from)});
      }
    }
    const std::string source = checkpoint ? checkpoint->name : "its first weights";
    begin(entry, checkpoint);
    if (!arguments_.has("json")) {
      job_.console().line(printable(fmt::format("Replaying {} of {} from {}, on {}.", steps_up_to(range_.to),
                                                folder_.string(), source, describe_ranks(replay_->plan()))));
    }
    return std::nullopt;
  }

  IntactCheckpoint open_branch_point(const HistoryEntry& entry) const {
    const fs::path path = fs::absolute(expand_home(entry.config.checkpoint.resume_from));
    if (on_first_rank([&] { return is_taken(path / kManifestName); })) {
      IntactCheckpoint checkpoint = require_intact(path, world_);
      if (checkpoint.manifest.state.step == range_.from) return checkpoint;
    }
    throw AgreedExit(
        {ExitStatus::BadInput,
         fmt::format("the run went on from {}, which is no longer a checkpoint of step {}. Replay "
                     "from one of the run's own checkpoints.",
                     path.string(), range_.from)});
  }

  std::string recorded_origin() const {
    for (const std::string& name : store_.list()) {
      if (const auto manifest = manifest_unless_damaged(store_, name)) return manifest->origin.weights_digest;
    }
    return {};
  }

  void begin(const HistoryEntry& entry, const std::optional<IntactCheckpoint>& checkpoint) {
    open_in_directory_of(entry, [&] { replay_.emplace(job_, entry, checkpoint, options_); });
    if (!entry.is_recorded && !std::exchange(told_of_no_history_, true)) {
      job_.console().notice(
          fmt::format("{} does not reach these steps, as in the runs of earlier versions of Baton, so their "
                      "settings are taken from the checkpoints",
                      kHistoryFile));
    }
    data_has_changed_ = data_has_changed_ || replay_->data_has_changed();
  }

  // The run changed its settings by resuming from a checkpoint, and so does the replay. If that checkpoint
  // has been pruned, the replay makes it again.
  void change_settings(const HistoryEntry& entry, int64_t last_step) {
    if (has_checkpoint(last_step)) return begin(entry, require_intact(checkpoint_of(last_step), world_));
    const ScratchFolder scratch(world_);
    begin(entry, require_intact(replay_->save(scratch.path()), world_));
    world_.barrier();
  }

  StepMetrics take(int64_t step) {
    if (const HistoryEntry& entry = history_->at(step); &entry != &replay_->entry())
      change_settings(entry, step - 1);
    const auto done = static_cast<double>(step - 1 - range_.from);
    job_.console().progress(done / static_cast<double>(range_.to - range_.from),
                            fmt::format("replaying step {} of {}", step, range_.to));
    return replay_->step();
  }

  // Only the first rank's evidence is whole.
  std::optional<Evidence> check(int64_t step) {
    const StepMetrics metrics = take(step);
    Evidence evidence{.step = step};
    const bool log_differs = on_first_rank([&] {
      evidence.discrepancies = log_->compare(metrics);
      return !evidence.discrepancies.empty();
    });

    const bool is_saved = has_checkpoint(step);
    std::string other_state;
    if (is_saved) {
      std::string damage;
      const std::optional<IntactCheckpoint> saved = open_checkpoint(checkpoint_of(step), world_, damage);
      if (!saved && !log_differs && has_checkpoint(step)) return damaged(step, damage);
      if (saved) other_state = replay_->compare(*saved);
      evidence.weights_agree_afterwards = saved && other_state.empty();
      if (evidence.weights_agree_afterwards) compared_.push_back(CheckpointStore::name_of(step));
    }
    if (!log_differs && other_state.empty()) return std::nullopt;
    if (!log_differs) {
      evidence.discrepancies.push_back(
          {"checkpoint", fmt::format("{} is not the same in {} as in the replay", other_state,
                                     CheckpointStore::name_of(step))});
    }

    evidence.data_has_changed = replay_->data_has_changed();
    evidence.build_changes = replay_->build_changes();
    if (log_ && log_->is_by_earlier_version(step))
      evidence.build_changes.emplace_back("an earlier version of Baton took this step");
    evidence.matching_steps = replay_->steps_taken() - 1;
    if (!is_saved && step < replay_->entry().last_step &&
        on_first_rank([&] { return log_->has(step + 1); })) {
      const StepMetrics next = replay_->step();
      evidence.weights_agree_afterwards = log_ && log_->has_same_weights(next);
    }
    return evidence;
  }

  std::string steps_up_to(int64_t last) const {
    return last == range_.from + 1 ? fmt::format("step {}", last)
                                   : fmt::format("steps {} to {}", range_.from + 1, last);
  }

  void print_text(const std::optional<Evidence>& difference) const {
    Console& console = job_.console();
    if (!world_.is_first()) return;
    if (difference) {
      const Cause cause = find_cause(*difference);
      console.line(
          printable(fmt::format("Step {} differs: {}.\nThe cause is {}. {}", difference->step,
                                difference->discrepancies.front().sentence, cause.name, cause.explanation)));
      return;
    }
    if (data_has_changed_) console.notice("the training data has changed, but not where these steps read it");
    console.line(fmt::format("Verified {}: the replay has the bits of the log{}.", steps_up_to(range_.to),
                             compared_.empty() ? "" : ", and of " + listed(compared_, "and")));
  }

  void print_json(const std::optional<Evidence>& difference) const {
    if (!world_.is_first()) return;
    std::string first = "null";
    if (difference) {
      const Cause cause = find_cause(*difference);
      const Discrepancy& found = difference->discrepancies.front();
      first = fmt::format(R"({{"step": {}, "field": {}, "detail": {}, "cause": {}, "explanation": {}}})",
                          difference->step, json_text(found.field), json_text(found.sentence),
                          json_text(cause.name), json_text(cause.explanation));
    }
    job_.console().line(fmt::format(
        R"({{"verified": {}, "from": {}, "to": {}, "checkpoints": [{}], "data_changed": {}, "first_difference": {}}})",
        !difference, range_.from, range_.to, fmt::join(compared_ | std::views::transform(json_text), ", "),
        data_has_changed_, first));
  }

  Job& job_;
  const Communicator& world_;
  const Arguments& arguments_;
  fs::path folder_;
  CheckpointStore store_;
  Replay::Options options_;
  std::optional<SettingsHistory> history_;
  std::optional<LoggedSteps> log_;  // On the first rank.
  ReplayRange range_;
  std::optional<Replay> replay_;
  std::vector<std::string> compared_;  // The checkpoints that the replay has matched.
  bool data_has_changed_ = false;
  bool told_of_no_history_ = false;
};

ExitStatus verify(Job& job, const Arguments& arguments) {
  Verification verification(job, arguments);
  return job.guard([&] { return verification.run(); });
}

}  // namespace

Command verify_command() {
  return {"verify",
          "Replay some of a run's steps, and compare them with its log and checkpoints",
          Command::Operands::Run,
          {{"from", "STEP", "The checkpoint to start from, or 0 for the run's start; the oldest by default"},
           {"steps", "N", "How many steps to replay; up to the next checkpoint by default"},
           {.name = "set",
            .value = "KEY=VALUE",
            .help = "Change the layout, such as pipeline.stages=2, or where the data is",
            .repeatable = true},
           kBaseOption,
           {"json", "", "Print the result as JSON"}},
          verify,
          Command::Span::Long};
}

}  // namespace baton
