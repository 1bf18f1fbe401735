#pragma once

#include <filesystem>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "checkpointing/store.h"
#include "engine/engine.h"

namespace baton {

// Saves checkpoints on a thread of its own, which copies the live state while the next step computes its
// gradients, and then writes the copy. A blocking save is waited for, and so needs no copy. All ranks call
// each member together.
//
// The update that ruins a model still has a finite loss, so a new checkpoint pushes out older ones only once
// a step from its weights has been finite too.
class Saver {
 public:
  // What every checkpoint of this job holds besides the engine's state.
  struct Contents {
    Manifest manifest;
    std::map<std::string, std::string> texts;  // Small files by name: the tokenizer.
  };

  // The `log`, if there is one, is synced before each commit, so that a checkpoint is never ahead of it.
  Saver(const Engine& engine, CheckpointStore store, const std::filesystem::path& log, int64_t keep,
        Contents contents, const Notify& notify);
  ~Saver();
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;

  // Finishes the previous save, and starts one of the present state.
  void start();

  // After a finite step and before its update. Blocks until the state may change, but not for the disk.
  void before_update();

  // Whether a save has ended on this rank, so that `wait_until_committed` would return or throw almost at
  // once.
  bool has_ended() const;

  // A failure on any rank throws AgreedExit on all.
  void wait_until_committed();

  // The same, and leaves the thread with nothing to do.
  void finish();

 private:
  struct Shared;  // Outlives the saver if the job aborts in the middle of a save.

  const Engine& engine_;
  std::shared_ptr<const Shared> shared_;
  std::string name_;
  std::future<void> read_;
  std::future<void> committed_;
  std::optional<std::promise<bool>> may_prune_;
  std::thread thread_;
};

}  // namespace baton
