#pragma once

// The checkpoints of a program, which are those of the command without its log. All ranks call these
// together.

#include <filesystem>

#include "engine/engine.h"
#include "launcher/library/setup_parts.h"

namespace baton {

void save_checkpoint(const Setup::Parts& setup, const Engine& engine, const std::filesystem::path& folder);

// Whether this rank sees a checkpoint of `step` in `folder`.
bool has_checkpoint(const std::filesystem::path& folder, int64_t step);

// None only if nothing was ever saved at `path`.
std::optional<IntactCheckpoint> locate_checkpoint(const Setup::Parts& setup,
                                                  const std::filesystem::path& path);

// Refuses a checkpoint of other layers before anything has changed.
void load_checkpoint(const Setup::Parts& setup, Engine& engine, const IntactCheckpoint& checkpoint);

}  // namespace baton
