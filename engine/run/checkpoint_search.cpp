#include "engine/run/checkpoint_search.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>
#include <thread>

#include "configs/settings.h"
#include "engine/comm/failure.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> list_checkpoints(const CheckpointStore& store, const Communicator& world) {
  std::istringstream lines(on_first(world, [&] { return fmt::to_string(fmt::join(store.list(), "\n")); }));
  std::vector<std::string> names;
  for (std::string name; std::getline(lines, name);) names.push_back(name);
  return names;
}

void verify_share(const fs::path& checkpoint, const std::vector<FileRecord>& files,
                  const Communicator& world) {
  for (size_t i = world.rank(); i < files.size(); i += world.size()) {
    verify_file(checkpoint, files[i], [&] { world.activity().beat(); });
  }
}

// Returns the checkpoint if it is intact. Otherwise it sets `damage`, on every rank.
std::optional<IntactCheckpoint> verify(const fs::path& path, const Communicator& world, std::string& damage) {
  IntactCheckpoint checkpoint{path.filename(), path};
  world.activity().begin("verifying checkpoint " + checkpoint.name);
  // A rank that cannot see the folder must not get an intact checkpoint set aside as damaged.
  require_shared(path, world);
  together(world, [&] {
    try {
      checkpoint.manifest = read_manifest(path);
      verify_share(path, checkpoint.manifest.files, world);
      checkpoint.config =
          stored_config(checkpoint.manifest.config_json, path / kManifestName, ModelSection::Optional);
      if (DataConfig& data = checkpoint.config.data; checkpoint.manifest.format == 1 && !data.train.empty()) {
        data.packing = Packing::Stream;  // Format 1 lacks these two keys, and this is what its runs did.
        data.add_bos = false;
      }
    } catch (const DamagedFile& error) {
      damage = error.what();
    } catch (const ReadFailure& error) {
      throw Error(
          "{} The checkpoint may be intact, so it is left as it is. If it stays unreadable, give {} another "
          "name, and a run resumes from the one before.",
          error.what(), path.string());
    }
  });
  const int64_t finder = world.max(damage.empty() ? -1 : world.rank());
  if (finder < 0) return checkpoint;
  damage = world.broadcast(damage, static_cast<int>(finder));
  return std::nullopt;
}

void refuse_a_fresh_start_over_a_run(const CheckpointStore& store, const std::string& output_dir,
                                     std::vector<std::string> evidence) {
  if (evidence.empty()) {
    for (const std::string& name : store.list_damaged())
      evidence.push_back(store.path_of(name).string() + " was set aside as damaged.");
    const fs::path folder = store.latest_file().parent_path();
    if (std::error_code absent; is_taken(folder) && !fs::exists(folder, absent))
      evidence.push_back(folder.string() + " is a link to a folder that is not there. Is its disk mounted?");
    if (is_taken(store.latest_file()))
      evidence.push_back(store.latest_file().string() + " names a checkpoint that is not there.");
  }
  if (evidence.empty()) return;
  throw InputError(
      "{} holds a run but no intact checkpoint, and Baton will not start afresh over it. Restore one from a "
      "backup, or choose another output_dir.\n  {}",
      output_dir, fmt::join(evidence, "\n  "));
}

// `resume_from` is a checkpoint's name, or its path.
fs::path path_to_go_back_to(const Config& config, const CheckpointStore& store,
                            const std::vector<std::string>& names) {
  const std::string& given = config.checkpoint.resume_from;
  const std::string name = (fs::path(given) / "").parent_path().filename();
  std::error_code absent;
  if (std::ranges::count(names, name) > 0 &&
      (name == given || fs::equivalent(given, store.path_of(name), absent))) {
    return store.path_of(name);
  }
  throw InputError(
      "checkpoint.resume_from: {} is not a checkpoint of {}, which has {}. To start from another run's "
      "weights, use init_from.",
      given, config.output_dir, names.empty() ? "none" : fmt::to_string(fmt::join(names, ", ")));
}

}  // namespace

FoundCheckpoints find_checkpoint(const Config& config, const Communicator& world, const Notify& notify) {
  const CheckpointStore store(config.output_dir);
  const std::vector<std::string> names = list_checkpoints(store, world);
  FoundCheckpoints found;
  std::vector<std::string> damages;
  for (const std::string& name : names) {
    found.chosen = verify(store.path_of(name), world, damages.emplace_back());
    if (found.chosen) break;
    found.damaged.push_back(name);
  }
  together(world, [&] {
    if (!found.chosen && world.is_first()) refuse_a_fresh_start_over_a_run(store, config.output_dir, damages);
  });
  for (size_t i = 0; i < found.damaged.size(); ++i)
    notify(fmt::format("{} is damaged: {}", found.damaged[i], damages[i]));

  const std::string& resume_from = config.checkpoint.resume_from;
  if (resume_from.empty()) return found;
  // The same command must resume, not go back again, once it has saved a checkpoint of its own.
  if (found.chosen && found.chosen->config.checkpoint.resume_from == resume_from) {
    notify(
        fmt::format("this run has already gone back to {}, so it goes on from {}. To go back again, spell "
                    "checkpoint.resume_from another way: as a path, or as a name",
                    resume_from, found.chosen->name));
    return found;
  }
  std::string damage;
  found.chosen = verify(on_first(world, [&] { return path_to_go_back_to(config, store, names).string(); }),
                        world, damage);
  if (!found.chosen)
    throw AgreedExit({ExitStatus::BadInput,
                      fmt::format("checkpoint.resume_from: {} is damaged: {}", resume_from, damage)});
  found.went_back = true;
  return found;
}

IntactCheckpoint require_intact(const fs::path& path, const Communicator& world) {
  std::string damage;
  if (std::optional<IntactCheckpoint> checkpoint = verify(path, world, damage)) return std::move(*checkpoint);
  throw AgreedExit({ExitStatus::BadInput, damage});
}

std::optional<Manifest> manifest_unless_damaged(const CheckpointStore& store, const std::string& name) {
  try {
    return read_manifest(store.path_of(name));
  } catch (const DamagedFile&) {
    return std::nullopt;
  }
}

void verify_weights(const StoredModel& model, const Communicator& world) {
  if (!model.manifest) return;
  std::vector<FileRecord> files = model.manifest->files;
  std::erase_if(files, [](const FileRecord& file) {
    return !file.tensors.empty() && file.tensors[0].name.starts_with(kOptimizerPrefix);
  });
  world.activity().begin("verifying " + model.folder.string());
  together(world, [&] { verify_share(model.folder, files, world); });
}

void require_shared(const fs::path& path, const Communicator& world) {
  together(world, [&] {
    // A network file system may remember for a few seconds that the path was absent.
    for (int attempt = 0; !is_taken(path); ++attempt) {
      if (attempt == 20)
        throw InputError("cannot see {}. Every rank needs the same output_dir, on a shared file system.",
                         path.string());
      std::this_thread::sleep_for(std::chrono::milliseconds(250));
      world.activity().beat();
    }
  });
}

}  // namespace baton
