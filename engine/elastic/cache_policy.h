#pragma once

// Whether the activation cache would save any time, and how much memory and disk it takes.

#include <baton/config.h>

#include <cstdint>
#include <filesystem>
#include <string>

#include "engine/elastic/sample_store.h"

namespace baton {

// What a node has free, in bytes.
struct FreeSpace {
  int64_t memory = 0;  // 0 if unknown.
  int64_t disk = 0;
};

// $TMPDIR, which clusters point at a node's own disk, or else /var/tmp, as /tmp is often memory.
std::filesystem::path spill_folder();

// What may be written to `folder` while `reserve` bytes stay free. A folder that is really memory has nothing
// to give unless the user sets a limit for it.
int64_t free_disk(const FreezeConfig& freeze, const std::filesystem::path& folder, int64_t reserve);

// The size of a store for up to `samples` entries. A limit that the config states is lowered to what is safe
// to take.
SampleStore::Shape shape_within_limits(const FreezeConfig& freeze, int64_t entry_bytes, int64_t samples,
                                       FreeSpace space);

// Each gives a reason that can follow "the activation cache is off: ", or nothing.
std::string why_no_sample_returns(const Config& config, int64_t epoch, int64_t frozen_steps);
std::string why_too_small(const Config& config, int64_t epoch, const SampleStore::Shape& shape);

}  // namespace baton
