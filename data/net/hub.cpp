#include "data/net/hub.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "data/net/hub_repository.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

constexpr const char* kShardIndex = "model.safetensors.index.json";

HubRepository open_repository(const std::string& name, const std::optional<HubCommit>& commit,
                              const DataObserver& observer) {
  const size_t at = name.find('@');
  const std::string id = name.substr(0, at);
  const std::string revision = at == std::string::npos ? "main" : name.substr(at + 1);
  const std::string owner = id.substr(0, id.find('/'));
  const auto names_file = [&](const char* extension) { return name.ends_with(extension); };
  if (!is_hub_id(id) || !stays_in_folder(revision) ||
      std::ranges::any_of(std::array{".json", ".safetensors", ".bin", ".pt", ".yml", ".yaml", ".txt"},
                          names_file)) {
    throw InputError(
        "there is no file or folder \"{}\". (A model on the hub is named owner/name, as "
        "openai-community/gpt2 is.)",
        name);
  }
  if (std::error_code ignored; !commit && at == std::string::npos && fs::is_directory(owner, ignored)) {
    throw InputError(
        "there is no file or folder \"{0}\", though there is a folder \"{1}\". (For the hub's model "
        "of that name, write {0}@main.)",
        name, owner);
  }
  return {HubKind::Model, id, revision, commit, HubSettings::from_environment(), observer};
}

// `reason` is what to say if the hub itself lacks the file.
[[noreturn]] void refuse_missing(const HubRepository& repository, const std::string& name,
                                 std::string_view file, std::string_view reason) {
  if (repository.offline_reason().empty()) throw InputError("{} {}", name, reason);
  throw InputError("the cached copy of {} lacks {}, and {}.", name, file, repository.offline_reason());
}

std::set<std::string> read_shard_names(const fs::path& index) {
  const auto root = nlohmann::json::parse(std::ifstream(index), nullptr, false);
  const auto map = root.find("weight_map");
  if (map == root.end() || !map->is_object() || map->empty()) {
    throw InputError("{} is damaged: it is not JSON with a \"weight_map\".", index.string());
  }
  std::set<std::string> shards;
  for (const auto& [tensor, shard] : map->items()) {
    if (!shard.is_string() || !stays_in_folder(shard.get<std::string>())) {
      throw InputError("{} does not name a file inside the model's folder for \"{}\".", index.string(),
                       tensor);
    }
    shards.insert(shard.get<std::string>());
  }
  return shards;
}

void fetch_weights(HubRepository& repository, const std::string& name) {
  if (repository.fetch("model.safetensors")) return;
  if (repository.fetch(kShardIndex)) {
    for (const std::string& shard : read_shard_names(repository.snapshot() / kShardIndex)) {
      if (repository.fetch(shard)) continue;
      refuse_missing(repository, name, shard, fmt::format("lacks {}, which its index names.", shard));
    }
    return;
  }
  if (repository.has("pytorch_model.bin") || repository.has("pytorch_model.bin.index.json")) {
    throw InputError(
        "{} has only pickled weights (pytorch_model.bin), which can run code and which Baton does not "
        "read. Use a revision with safetensors, or convert it with transformers' save_pretrained.",
        name);
  }
  refuse_missing(repository, name, "its weights",
                 fmt::format("has no weights: neither model.safetensors nor {}.", kShardIndex));
}

// Their names are known only from a listing, which a mirror of plain files cannot give.
void fetch_named_templates(HubRepository& repository) {
  if (!repository.offline_reason().empty() || !repository.commit().served) return;
  for (const std::string& file : repository.list("additional_chat_templates")) {
    if (file.ends_with(".jinja")) repository.fetch(file);
  }
}

LocatedModel fetch_parts(HubRepository repository, const std::string& name, ModelParts parts) {
  const bool has_config = repository.fetch("config.json");
  const bool is_adapter = repository.fetch("adapter_config.json");
  if (is_adapter) {  // Only its tensors show which modules are adapted.
    for (const char* file : {"adapter_model.safetensors", "baton_base.json"}) repository.fetch(file);
  }
  if (!has_config && !is_adapter && !(parts == ModelParts::Tokenizer && repository.has("tokenizer.json"))) {
    refuse_missing(repository, name, "config.json",
                   "is neither a local path nor a model on the hub with a config.json. Check the spelling.");
  }
  if (parts != ModelParts::Config) {
    // tokenizer.json comes last, so that it is never in the cache without the files that name its special
    // tokens.
    for (const char* file : {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
                             "generation_config.json", "chat_template.jinja", "chat_template.json"}) {
      repository.fetch(file);
    }
    fetch_named_templates(repository);
    // Weights are of use without a tokenizer: a config may name its own.
    if (!repository.fetch("tokenizer.json") && parts == ModelParts::Tokenizer && !is_adapter) {
      refuse_missing(repository, name, "tokenizer.json", "has no tokenizer.json.");
    }
  }
  if (parts == ModelParts::Weights && !is_adapter) fetch_weights(repository, name);
  repository.publish();
  return {repository.snapshot(), repository.commit()};
}

}  // namespace

// The hash that stands in for a commit is a 64-bit checksum, padded with zeros.
bool is_served_commit(std::string_view hash) { return hash.find_first_not_of('0') < 24; }

LocatedModel locate_model(const std::string& name, ModelParts parts, const DataObserver& observer) {
  if (std::error_code ignored; fs::exists(name, ignored)) return {name};
  return fetch_parts(open_repository(name, std::nullopt, observer), name, parts);
}

fs::path locate_commit(const std::string& name, const HubCommit& commit, ModelParts parts,
                       const DataObserver& observer) {
  return fetch_parts(open_repository(name, commit, observer), name, parts).path;
}

}  // namespace baton
