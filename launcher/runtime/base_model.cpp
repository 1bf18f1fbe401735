#include "launcher/runtime/base_model.h"

#include <algorithm>

#include "base/files.h"
#include "checkpointing/huggingface/shards.h"
#include "checkpointing/lora/peft_import.h"
#include "checkpointing/lora/peft_layout.h"
#include "configs/lora.h"
#include "configs/settings.h"
#include "launcher/runtime/origin.h"
#include "launcher/runtime/sources.h"
#include "launcher/runtime/weight_shapes.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

std::string location_of(const BaseRecord& record) {
  return record.hub_commit.empty() || is_taken(record.name) ? record.name
                                                            : record.name + '@' + record.hub_commit;
}

bool has_whole_model(const fs::path& folder) {
  return is_taken(folder / kHfWeightsName) || is_taken(folder / kHfIndexName);
}

// A name that finds `model` again from any working directory, although the hub or a run has moved on.
BaseRecord record_of(const std::string& name, const StoredModel& model, std::string digest) {
  const std::string commit = hub_commit(model);
  if (commit.empty() || is_taken(expand_home(name)))
    return {fs::absolute(model.folder).lexically_normal(), "", std::move(digest)};
  return {name.substr(0, name.find('@')), is_served_commit(commit) ? commit : "", std::move(digest)};
}

// Refuses weights with another digest than `digest`, unless that is empty.
std::shared_ptr<const BaseModel> open_base(Job& job, const std::string& name, ModelParts parts,
                                           const std::string& digest) {
  const fs::path path = locate_together(job, name, parts);
  const auto refuse_adapter = [&] { throw InputError("{} is an adapter itself.", name); };
  together(job.world(), [&] {
    if (is_taken(path / kPeftConfigName) && !has_whole_model(path)) refuse_adapter();
  });
  const StoredModel model = fetch_stored(job, name, path, ModelSection::Required);
  if (model.model.lora.enabled()) together(job.world(), refuse_adapter);
  auto base =
      std::make_shared<BaseModel>(BaseModel{record_of(name, model, digest), model.folder, model.model});
  if (parts != ModelParts::Weights) return base;
  verify_weights(model, job.world());
  base->tensors = fetch_tensors(job.world(), model);
  if (!digest.empty() && record_origin(job, model).weights_digest != digest)
    throw AgreedExit({ExitStatus::BadInput, name + " holds other weights than the adapter was trained on."});
  return base;
}

// Takes the first of `names` that will do. If none does, the error tells what is wrong with the first.
std::shared_ptr<const BaseModel> find_base(Job& job, const fs::path& adapter, const BaseRecord& record,
                                           const std::vector<std::string>& names, ModelParts parts,
                                           std::string_view advice) {
  std::string cause;
  for (auto name = names.begin(); name != names.end(); ++name) {
    if (name->empty() || std::find(names.begin(), name, *name) != name) continue;
    try {
      return open_base(job, *name, parts, record.weights_digest);
    } catch (const AgreedExit& failure) {
      if (failure.status() != ExitStatus::BadInput) throw;
      if (cause.empty()) cause = failure.what();
    }
  }
  const std::string needs = record.name.empty()
                                ? "names no base model."
                                : fmt::format("needs its base model {}: {}", record.name, cause);
  throw AgreedExit(
      {ExitStatus::BadInput, fmt::format("the adapter in {} {} {}", adapter.string(), needs, advice)});
}

}  // namespace

std::shared_ptr<const BaseModel> fetch_base(Job& job, const StoredModel& checkpoint,
                                            const std::string& init_from, const std::string& copy) {
  if (!checkpoint.manifest || !checkpoint.manifest->base) return nullptr;
  const BaseRecord& record = *checkpoint.manifest->base;
  if (!record.random_config_json.empty()) {
    const Config drawn = stored_config(record.random_config_json, checkpoint.folder / kManifestName);
    return std::make_shared<BaseModel>(BaseModel{
        record, {}, without_lora(drawn.model), initial_tensors(without_lora(drawn.model), drawn.seed)});
  }
  const std::vector<std::string> names =
      copy.empty() ? std::vector{location_of(record), init_from} : std::vector{copy};
  return find_base(
      job, checkpoint.folder, record, names, ModelParts::Weights,
      "Put it back, or name a copy with --base. A run that resumes may also name one in init_from.");
}

StoredModel fetch_peft_model(Job& job, const fs::path& folder, const BaseRecord& named, ModelParts parts,
                             const std::string& copy) {
  // As in transformers, a folder that also holds a whole model is its own base.
  const std::string usual = has_whole_model(folder) ? folder.string() : location_of(named);
  std::string advice = fmt::format(
      "Name a copy in the base_model_name_or_path of {}, or with --base if the command has that flag.",
      kPeftConfigName);
  if (!named.weights_digest.empty())
    advice += fmt::format(" To put the adapter on other weights, remove its {}.", kPeftBaseRecordName);
  StoredModel model{.folder = folder,
                    .base = find_base(job, folder, named, {copy.empty() ? usual : copy}, parts, advice)};
  together(job.world(), [&] { model.model = read_peft_model(folder, model.base->model); });
  return model;
}

std::optional<BaseRecord> base_of_run(Job& job, const Config& config,
                                      const std::optional<StoredModel>& origin, const OriginRecord& started) {
  if (!config.model.lora.enabled()) return std::nullopt;
  if (!origin) return BaseRecord{.random_config_json = to_json(config)};
  if (!origin->base) return record_of(config.init_from, *origin, started.weights_digest);
  BaseRecord record = origin->base->record;
  if (record.weights_digest.empty() && record.random_config_json.empty())
    record.weights_digest = digest_together(job.world(), *origin->base->tensors);
  return record;
}

}  // namespace baton
