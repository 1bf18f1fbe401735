#include <baton/pipeline_engine.h>

#include <algorithm>

#include "base/units.h"
#include "configs/changes.h"
#include "configs/resolve.h"
#include "data/tokenizers/fit.h"
#include "engine/device/memory.h"
#include "engine/run/resume_guard.h"
#include "engine/run/trainer.h"
#include "launcher/api/setup_parts.h"
#include "launcher/cli/commands/commands.h"
#include "launcher/cli/loaded_model.h"
#include "launcher/cli/resume.h"
#include "launcher/cli/summary.h"
#include "launcher/runtime/base_model.h"
#include "launcher/runtime/machine.h"
#include "launcher/runtime/origin.h"
#include "launcher/runtime/signals.h"
#include "launcher/runtime/sources.h"
#include "launcher/runtime/supervisor.h"
#include "launcher/runtime/tokenizers.h"

namespace baton {
namespace {

constexpr int64_t kDryRunSteps = 3;

// A training job from its config to its last step. Each member below is one phase, and all ranks go through
// them together. Nothing is written until every check has passed.
class Training {
 public:
  Training(Job& job, const Arguments& arguments) : job_(job), world_(job.world()), arguments_(arguments) {}

  ExitStatus run() {
    read_config();
    if (!arguments_.has("dry-run")) folder_.emplace(config_, arguments_.operands, world_, job_.notifier());
    if (const std::optional<IntactCheckpoint> saved = find_start()) take_up(*saved);
    if (arguments_.has("base") && !base_record_ && !(origin_ && origin_->base))
      job_.console().notice(kUnusedBase);
    resolve_config();
    // A run that is over needs its data no longer.
    if (config_.train_steps > 0) set_length(config_.train_steps);
    if (run_length_ > 0 && is_over() && changes(checkpoint()->config, config_).empty())
      return say_it_is_over();

    open_data();
    if (folder_ && checkpoint() == nullptr) {
      origin_record_ = record_origin(job_, origin_);
      base_record_ = base_of_run(job_, config_, origin_, origin_record_);
    }
    const Saver::Contents contents = checkpoint_contents();
    if (const IntactCheckpoint* saved = checkpoint()) {
      together(world_, [&] {
        freeze_rules().require_no_thaw(saved->manifest.state, RunName(config_, branches()).folder);
        check_resume(
            {saved->config, saved->manifest, config_, contents.manifest, states(), corpus_.former_fingerprint,
             corpus_.source.has_text(), corpus_.trains_on_examples, branches()},
            job_.notifier());
      });
    }
    if (resumed_) resumed_->manifest.state = state_to_resume(*resumed_, config_, contents.manifest);
    return is_over() ? say_it_is_over() : train(contents);
  }

 private:
  const IntactCheckpoint* checkpoint() const { return resumed_ ? &*resumed_ : nullptr; }

  bool branches() const { return resumed_ && resumed_->is_branch_point; }

  const Config* earlier_config() const { return checkpoint() != nullptr ? &checkpoint()->config : nullptr; }

  States states() const { return std::bind_front(&Settings::states, *arguments_.settings); }

  RunState start_state() const { return checkpoint() != nullptr ? checkpoint()->manifest.state : RunState{}; }

  FreezeRules freeze_rules() const { return {config_, config_.model.num_layers, corpus_.train->size()}; }

  void read_config() {
    const std::string base = arguments_.string("base");
    Configured configured =
        arguments_.has("dry-run")
            ? configure(job_, *arguments_.settings, ModelParts::Weights, ModelSection::Required, base)
            : configure_run(job_, *arguments_.settings, base);
    config_ = std::move(configured.config);
    origin_ = std::move(configured.origin);
    together(world_, [&] {
      require_trainable(config_);
      replica_count(config_, world_.size());  // To refuse a wrong rank count before anything slow.
    });
    device_ = open_device(job_, config_);
  }

  // A dry run looks at checkpoints only if the config names one.
  std::optional<IntactCheckpoint> find_start() const {
    if (folder_) return folder_->checkpoint();
    if (config_.checkpoint.resume_from.empty()) return std::nullopt;
    return find_checkpoint(config_, world_, job_.notifier()).chosen;
  }

  void take_up(const IntactCheckpoint& saved) {
    resumed_ = saved;
    resumed_->base = fetch_base(job_, saved.model(), config_.init_from, arguments_.string("base"));
    if (resumed_->base) base_record_ = resumed_->base->record;
    origin_record_ = follow_checkpoint(job_, *resumed_, origin_, states(), config_);
  }

  void resolve_config() {
    tokenizer_ = checkpoint() != nullptr ? fetch_resumed_tokenizer(job_, config_, *checkpoint())
                                         : fetch_tokenizer(job_, config_.data, origin_);
    together(world_, [&] {
      fit_vocabulary(config_, *tokenizer_);
      if (checkpoint() != nullptr) require_same_model(checkpoint()->config, config_, branches());
      settle_batch(config_, world_.size(),
                   checkpoint() != nullptr ? std::optional(checkpoint()->config.batch) : std::nullopt,
                   job_.notifier());
    });
  }

  void set_length(int64_t steps) {
    run_length_ = steps;
    config_.scheduler =
        config_.scheduler.scaled_to(steps, checkpoint() != nullptr ? &earlier_config()->scheduler : nullptr);
  }

  void open_data() {
    corpus_ = checkpoint() != nullptr
                  ? fetch_resumed_corpus(job_, *checkpoint(), *tokenizer_, states(), config_)
                  : fetch_corpus(job_, config_, *tokenizer_);
    together(world_, [&] {
      tokenizer_ = tokenizer_of_run(tokenizer_, config_, corpus_.source, earlier_config());
      if (config_.generate_interval > 0 && tokenizer_->kind() == kNoTokenizer) {
        throw InputError(
            "generate_interval asks for samples of text, but the data is token ids. Set data.tokenizer to "
            "the tokenizer that made them.");
      }
      if (checkpoint() != nullptr) continue_data(*checkpoint(), corpus_);
      const int64_t length = run_length_of(config_, corpus_.train->state(), start_state());
      require_decay_fits(config_.scheduler, length);
      set_length(length);
    });
    if (config_.data.tokenizer.empty() && !origin_ && corpus_.source.has_text() &&
        config_.model.vocab_size > tokenizer_->vocab_size()) {
      job_.console().notice(
          fmt::format("model.vocab_size is {}, but data.tokenizer is not set, so text is read as bytes",
                      config_.model.vocab_size));
    }
  }

  void claim_folder() {
    folder_->claim();
    protect_earlier_ends(job_, *folder_, config_, corpus_, last_step(config_, run_length_));
  }

  bool is_over() const {
    return checkpoint() != nullptr && checkpoint()->manifest.state.step >= last_step(config_, run_length_);
  }

  // The key that leaves a resumed job no step to take.
  const char* length_key() const {
    if (start_state().step < run_length_) return "stop.at_step";
    return config_.train_steps > 0 ? "train_steps" : "train_epochs";
  }

  ExitStatus say_it_is_over() {
    const RunState& state = checkpoint()->manifest.state;
    if (branches()) {
      throw AgreedExit(
          {ExitStatus::BadInput,
           fmt::format(
               "checkpoint.resume_from is at step {}, and this job ends at step {}. A branch counts on "
               "from its checkpoint, so raise {}.",
               state.step, last_step(config_, run_length_), length_key())});
    }
    if (folder_) {
      claim_folder();
      folder_->close(config_.checkpoint.keep, state);
    }
    if (folder_ && world_.is_first()) {  // A monitor that was off, or was cut short, catches up with the log.
      const WriterThreads writers({config_, folder_->path(), state.samples_consumed, folder_->went_back()},
                                  folder_->metrics_file(), job_.console());
    }
    require_finite_end(state, run_length_);
    job_.console().line(fmt::format("{} is already at step {}. Raise {} to go on.",
                                    printable(config_.output_dir), state.step, length_key()));
    return ExitStatus::Finished;
  }

  Saver::Contents checkpoint_contents() const {
    Saver::Contents contents{{.config_json = to_json(config_),
                              .data_fingerprint = corpus_.train->fingerprint(),
                              .tokenizer_fingerprint = tokenizer_->fingerprint(),
                              .environment = device_.environment(config_),
                              .run_length = run_length_,
                              .blend_json = to_json(corpus_.train->state()),
                              .origin = origin_record_,
                              .base = base_record_}};
    contents.texts = {tokenizer_->files().begin(), tokenizer_->files().end()};
    return contents;
  }

  std::string describe_start() const {
    const std::string output =
        folder_ ? "writing to " + config_.output_dir : "a dry run, which writes nothing";
    if (branches())
      return fmt::format("branching from {}, after step {}; {}", checkpoint()->path.string(),
                         start_state().step, output);
    if (checkpoint() != nullptr)
      return fmt::format("resuming from {}, after step {}", checkpoint()->path.string(),
                         checkpoint()->manifest.state.step);
    std::string weights = origin_ ? "the weights of " + config_.init_from
                                  : fmt::format("random weights, seed {}", config_.seed);
    if (origin_ && config_.model.vocab_size > origin_->model.vocab_size)
      weights += ", and " + plural(config_.model.vocab_size - origin_->model.vocab_size, "new embedding");
    return fmt::format("{}; {}", weights,
                       folder_ ? output : "a dry run, which neither reads nor writes output_dir");
  }

  ExitStatus train(const Saver::Contents& contents) {
    // With the length in steps, the plan knows whether a background save will happen.
    Config counted = config_;
    counted.train_steps = run_length_;
    counted.train_epochs = 0;
    counted.data.isolate_documents = corpus_.train->isolation() != Isolation::None;
    const int64_t frozen = freeze_rules().decide(start_state()).frozen_blocks;
    std::optional<Phases> phases;
    int64_t planned_bytes = 0;
    const auto place = [&](std::vector<LayerSpec> specs) {
      Placement placement =
          phases.emplace(plan_job(job_, counted, device_, frozen, std::move(specs))).place({frozen});
      planned_bytes = placement.plan.peak_bytes();
      job_.console().write(
          start_summary(config_, placement, device_, corpus_, *tokenizer_, run_length_, describe_start()));
      return placement;
    };
    const Setup setup = make_setup({job_, counted, device_, resumed_, origin_, place});
    PipelineEngine pipeline(setup, setup.gpt_layers(), Loss::of_last_layer());
    Engine& engine = pipeline.core();

    if (folder_) {
      claim_folder();
      folder_->write_settings(config_, contents.manifest);
    } else {
      if (config_.freeze.alpha > 0)
        job_.console().notice("a dry run covers only the start of freezing; `baton plan` shows every phase");
      config_.stop.at_step = std::min(start_state().step + kDryRunSteps, last_step(config_, run_length_));
    }
    std::optional<Freezer> freezer;
    if (config_.freeze.enabled())
      freezer.emplace(
          Freezer::Parts{config_, *phases, engine, *corpus_.train, job_.console(), available_memory},
          run_length_);
    Trainer trainer({config_, engine, corpus_, *tokenizer_, job_.console(), clock_since_launch(job_.clock()),
                     stop_signalled, freezer ? &*freezer : nullptr},
                    run_length_);
    if (folder_) trainer.write_to(*folder_, contents);
    const ExitStatus status = job_.guard([&] { return trainer.run(); });
    if (!folder_) {
      job_.console().line(fmt::format(
          "The dry run passed. The fullest rank held {} of tensors, where the plan expected {}.",
          format_bytes(world_.max(peak_tensor_bytes(device_.hardware.device))), format_bytes(planned_bytes)));
    }
    return status;
  }

  Job& job_;
  const Communicator& world_;
  const Arguments& arguments_;
  Config config_;
  std::optional<StoredModel> origin_;
  OriginRecord origin_record_;
  std::optional<BaseRecord> base_record_;
  Device device_;
  std::optional<RunFolder> folder_;  // None in a dry run.
  std::optional<IntactCheckpoint> resumed_;
  std::shared_ptr<const Tokenizer> tokenizer_;
  Corpus corpus_;
  int64_t run_length_ = 0;
};

ExitStatus train(Job& job, const Arguments& arguments) { return Training(job, arguments).run(); }

}  // namespace

Command train_command() {
  return {"train",
          "Train a model, or resume its run; the word itself is optional",
          Command::Operands::Configs,
          {{"dry-run", "", "Do a few steps and write nothing"}, kBaseOption},
          train,
          Command::Span::Run};
}

}  // namespace baton
