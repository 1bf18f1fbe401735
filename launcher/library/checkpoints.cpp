#include "launcher/library/checkpoints.h"

#include <fstream>
#include <sstream>

#include "checkpointing/checkpoint_tensors.h"
#include "checkpointing/run_lock.h"
#include "checkpointing/store.h"
#include "checkpointing/weights.h"
#include "configs/settings.h"
#include "engine/run/resume_guard.h"
#include "engine/run/saver.h"

namespace baton {
namespace {

Manifest manifest_of(const Setup::Parts& setup) {
  return {.config_json = to_json(setup.config), .environment = setup.device.environment(setup.config)};
}

void require_fit(const Engine& engine, const TensorSource& stored, const std::filesystem::path& checkpoint) {
  TensorShapes weights;
  TensorShapes state;
  for (const LayerSpec& layer : engine.model().specs()) {
    for (const ParameterSpec& parameter : layer.parameters) {
      weights[parameter.name] = parameter.shape;
      for (const std::string& slot : engine.slots()) {
        if (parameter.role == Role::Trained) state[slot_prefix(slot) + parameter.name] = parameter.shape;
      }
    }
  }
  TensorShapes found = stored.shapes();
  std::erase_if(found, [](const auto& tensor) { return tensor.first.starts_with(kOptimizerPrefix); });
  check_shapes(found, weights, checkpoint);
  for (const auto& [name, shape] : state) {
    if (stored.shapes().contains(name)) continue;
    throw InputError("{} lacks {}: it was saved with another optimizer, or that parameter was not trained.",
                     checkpoint.string(), name);
  }
}

}  // namespace

void save_checkpoint(const Setup::Parts& setup, const Engine& engine, const std::filesystem::path& folder) {
  const Communicator& world = setup.job.world();
  const Notify notify = setup.job.notifier();
  const CheckpointStore store(folder);
  std::optional<RunLock> lock;
  together(world, [&] {
    if (!world.is_first()) return;
    if (folder.empty()) throw InputError("the folder to save in has no name.");
    lock.emplace(folder, std::chrono::seconds(3), notify);
    lock->announce();
    store.recover({}, notify);
    // Or a load would find one of those, and pruning would remove this one.
    if (const auto later = store.make_way_for(engine.state().step); !later.empty()) {
      notify(fmt::format("{} already had checkpoints from step {} on, which are kept in {}", folder.string(),
                         engine.state().step, later.string()));
    }
  });
  require_shared(folder, world);

  Saver saver(engine, folder, {}, setup.config.checkpoint.keep, {manifest_of(setup)}, notify);
  saver.start();
  saver.finish();
  together(world, [&] {
    if (world.is_first() && engine.state().skipped_in_a_row == 0)
      store.prune(setup.config.checkpoint.keep, notify);
  });
}

std::string checkpoint_stamp(const Setup::Parts& setup, const std::filesystem::path& folder, int64_t step) {
  return on_first(setup.job.world(), [&] {
    std::ostringstream manifest;
    const auto checkpoint = CheckpointStore(folder).path_of(CheckpointStore::name_of(step));
    manifest << std::ifstream(checkpoint / kManifestName).rdbuf();
    return manifest.str();
  });
}

std::optional<IntactCheckpoint> locate_checkpoint(const Setup::Parts& setup,
                                                  const std::filesystem::path& path) {
  const Communicator& world = setup.job.world();
  if (!on_first(world, [&] { return is_taken(path / kManifestName) ? "a checkpoint" : ""; }).empty())
    return require_intact(path, world);
  return find_checkpoint({.output_dir = path}, world, setup.job.notifier()).chosen;
}

void load_checkpoint(const Setup::Parts& setup, Engine& engine, const IntactCheckpoint& checkpoint) {
  std::unique_ptr<TensorSource> stored;
  together(setup.job.world(), [&] {
    stored = open_checkpoint_tensors(checkpoint.path, checkpoint.manifest);
    require_fit(engine, *stored, checkpoint.path);
    Config config = setup.config;
    config.output_dir = checkpoint.path.string();  // For the messages.
    if (config.model.num_layers > 0 && checkpoint.config.model.num_layers > 0)
      require_same_model(checkpoint.config, config);
    // The program, not the config, chooses the data and the tokenizer.
    Manifest now = manifest_of(setup);
    now.data_fingerprint = checkpoint.manifest.data_fingerprint;
    now.tokenizer_fingerprint = checkpoint.manifest.tokenizer_fingerprint;
    check_resume(checkpoint.config, checkpoint.manifest, setup.config, now, setup.job.notifier());
  });
  engine.resume(*stored, checkpoint.manifest.state);
}

}  // namespace baton
