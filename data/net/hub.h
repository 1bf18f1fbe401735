#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "data/io/progress.h"

namespace baton {

// Which files of a model are needed. Each includes those before it.
enum class ModelParts { Config, Tokenizer, Weights };

// What a hub id meant when it was looked up.
struct HubCommit {
  std::string hash;
  bool served = true;  // False for a plain file server, which has no commits: the hash only names a folder.
  std::string offline_reason;  // Why only the cache was used, or empty if the hub was.
};

// Whether the hash of a snapshot is a commit that the hub knows.
bool is_served_commit(std::string_view hash);

struct LocatedModel {
  std::filesystem::path path;
  std::optional<HubCommit> commit;  // None for a local path.
};

// The local path of a MODEL: `name` itself if it exists, else the snapshot folder of the hub id
// "owner/name[@revision]" in the Hugging Face cache, after fetching what is missing there.
LocatedModel locate_model(const std::string& name, ModelParts parts, const DataObserver& observer);

// The snapshot folder of the commit that another process has found for the hub id `name`.
std::filesystem::path locate_commit(const std::string& name, const HubCommit& commit, ModelParts parts,
                                    const DataObserver& observer);

}  // namespace baton
