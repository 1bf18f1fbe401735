#pragma once

// The checkpoints of a program, which are those of the command without its log. All ranks call these
// together.

#include <filesystem>

#include "engine/engine.h"
#include "launcher/library/setup_parts.h"

namespace baton {

void save_checkpoint(const Setup::Parts& setup, const Engine& engine, const std::filesystem::path& folder);

// Tells the checkpoint of `step` in `folder` from any other; empty if there is none.
std::string checkpoint_stamp(const Setup::Parts& setup, const std::filesystem::path& folder, int64_t step);

// None only if nothing was ever saved at `path`.
std::optional<IntactCheckpoint> locate_checkpoint(const Setup::Parts& setup,
                                                  const std::filesystem::path& path);

// Refuses a checkpoint of other layers before anything has changed.
void load_checkpoint(const Setup::Parts& setup, Engine& engine, const IntactCheckpoint& checkpoint);

}  // namespace baton
