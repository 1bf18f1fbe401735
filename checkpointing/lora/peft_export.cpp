#include "checkpointing/lora/peft_export.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "checkpointing/huggingface/config.h"
#include "checkpointing/huggingface/export_folder.h"
#include "checkpointing/huggingface/shard_writer.h"
#include "checkpointing/json.h"
#include "checkpointing/lora/peft_layout.h"
#include "configs/changes.h"
#include "configs/lora.h"
#include "configs/names.h"
#include "configs/settings.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// transformers loads a multimodal base whole, and the language model's modules then have longer names.
std::string name_in_base(const StoredModel& model, const std::string& name) {
  const ModelFamily& family = model_family(model.model.type);
  if (model.base->folder.empty() || !is_taken(model.base->folder / kHfConfigName) ||
      !is_multimodal_folder(model.base->folder, family))
    return name;
  const auto& [whole, alone] = family.transformers->multimodal->prefixes.back();
  return name.starts_with(alone) ? std::string(whole) + name.substr(alone.size()) : name;
}

Json adapter_config(const StoredModel& model) {
  const LoraConfig& lora = model.model.lora;
  const LoraModules chosen(model.model);
  std::vector<NamedModule> modules = named_modules(model.model);
  std::set<std::string> adapted;
  std::set<std::string> saved;
  for (NamedModule& module : modules) {
    const bool is_adapted = std::ranges::count(chosen.adapted, module.name, &NamedModule::name) > 0;
    module.name = name_in_base(model, module.name);
    if (is_adapted) adapted.insert(module.name);
    if (chosen.trained_whole.contains(module.baton_name)) saved.insert(module.name);
  }
  const BaseRecord& base = model.base->record;
  const auto or_null = [](const auto& value) { return value.empty() ? Json() : Json(value); };
  return {{"peft_type", "LORA"},
          {"task_type", "CAUSAL_LM"},
          {"base_model_name_or_path", or_null(base.name)},
          {"revision", or_null(base.hub_commit)},
          {"r", lora.r},
          {"lora_alpha", lora.alpha},
          {"lora_dropout", lora.dropout},
          {"use_rslora", lora.use_rslora},
          {"bias", "none"},
          {"fan_in_fan_out", chosen.adapted.front().layout == ModuleName::Layout::Transposed},
          {"target_modules", shortest_names(modules, adapted)},
          {"modules_to_save", or_null(shortest_names(modules, saved))},
          {"inference_mode", true}};
}

Json base_record(const StoredModel& model) {
  const Json config = Json::parse(to_json(Config{.model = model.model}));
  return {{"weights_digest", model.base->record.weights_digest},
          {"config", {{"model", config["model"]}, {"lora", config["lora"]}}}};
}

// What the user must do to the base before peft can load the adapter onto it.
void advise_on_base(const StoredModel& model, const TensorSource& source, const Notify& notify) {
  const BaseModel& base = *model.base;
  if (base.folder.empty())
    throw InputError(
        "cannot export for peft: the adapter's base is random weights, which no folder holds. --format hf "
        "merges the two.");
  if (!is_taken(base.folder / kHfConfigName))
    notify(
        fmt::format("the base is the checkpoint {}; for peft, export that too, and load the adapter onto it",
                    base.folder.string()));
  if (const int64_t rows = model.model.vocab_size;
      source.shapes().at(kEmbeddingWeight) != base.tensors->shapes().at(kEmbeddingWeight))
    notify(
        fmt::format("the vocabulary has another size than the base's, so call the base's "
                    "resize_token_embeddings({}) before peft loads the adapter",
                    rows));
  if (const BaseDtype dtype = model.model.lora.base_dtype; dtype != BaseDtype::Auto)
    notify(
        fmt::format("the adapter was trained on the base in {}, and peft gives the same results only on a "
                    "base that is loaded so",
                    name_of(dtype)));
  for (const Change& change : changes({.model = base.model}, {.model = without_lora(model.model)})) {
    constexpr std::string_view kHarmless[] = {"dropout",       "init_",  "aux_loss",      "seq_length",
                                              "max_positions", "vocab_", "tie_embeddings"};
    if (std::ranges::any_of(
            kHarmless, [&](std::string_view part) { return change.key.find(part) != std::string::npos; }))
      continue;
    notify(
        fmt::format("the adapter was trained with {} {}, and the base has {}; for peft, change the base's "
                    "config to match",
                    change.key, change.after, change.before));
  }
}

}  // namespace

void export_peft(const StoredModel& model, const WeightShapesOf& shapes_of, const std::string& run_id,
                 const std::map<std::string, std::string>& tokenizer_files, Precision precision,
                 const fs::path& out, const Notify& notify) {
  if (!model.model.lora.enabled())
    throw InputError("cannot export for peft: {} has no adapter. Use --format hf, or train with \"lora\".",
                     model.folder.string());
  if (const std::string_view type = choose_export_family(without_lora(model.model)).name;
      type != model.model.type)
    throw InputError(
        "cannot export for peft: transformers has this model as a {}, with other modules. --format hf merges "
        "the adapter.",
        type);
  require_other_folder(model, out);
  const std::unique_ptr<TensorSource> source = open_tensors(model, shapes_of);
  advise_on_base(model, *source, notify);

  std::vector<HfTensor> tensors = peft_tensors(model.model, source->shapes());
  if (const auto embedding = std::ranges::find(tensors, kEmbeddingWeight, &HfTensor::baton_name);
      embedding != tensors.end() && model.model.tie_embeddings) {
    HfTensor head = *embedding;
    head.name = module_names(model.model).head;
    tensors.insert(embedding, std::move(head));
  }
  for (HfTensor& tensor : tensors) tensor.name = std::string(kPeftPrefix) + name_in_base(model, tensor.name);

  std::map<std::string, std::string> texts = tokenizer_files;
  texts.emplace(kPeftConfigName, json_file_text(adapter_config(model)));
  texts.emplace(kPeftBaseRecordName, json_file_text(base_record(model)));
  std::vector<std::string> names{std::string(kPeftWeightsName)};
  for (const auto& [name, text] : texts) names.push_back(name);

  const ExportFolder folder(out, names, run_id, notify);
  if (folder.holds_other_export()) folder.refuse_to_replace();
  ShardWriter(*source, format_of(precision)).write(folder.staging() / kPeftWeightsName, tensors);
  for (const auto& [name, text] : texts) write_text(folder.staging() / name, text);
  folder.publish();
}

}  // namespace baton
