#include "configs/dialects/deepspeed.h"

#include <algorithm>

#include "base/wording.h"
#include "configs/keys/keys.h"
#include "configs/reading/document.h"

namespace baton {
namespace {

void refuse_missing_types(const SettingTree& tree) {
  constexpr std::pair<std::string_view, std::string_view> kMissing[] = {
      {"optimizer.type", "OneBitAdam ZeroOneAdam OneBitLamb MuAdam MuAdamW MuSGD SM3 madgrad_wd"},
      {"scheduler.type", "LRRangeTest"}};
  for (const auto& [key, names] : kMissing) {
    const Setting* type = tree.find(key);
    for (const std::string_view name : split_at(names, ' ')) {
      if (type == nullptr || lower_case(type->json) != json_string(lower_case(name))) continue;
      throw missing_feature(*type, name,
                            fmt::format("Choose another, as with --set {}={}", key,
                                        key == "optimizer.type" ? "Adam" : "WarmupLR"));
    }
  }
}

// "auto" leaves a value to the rest of the config, or else to the default of Hugging Face's Trainer.
void settle_automatic(SettingTree& tree) {
  Config unused;
  for (const Key& key : Keys(unused)) {
    if (has_auto_value(key.field)) continue;
    const auto setting = tree.take_value(key.name, "\"auto\"");
    if (setting && !tree.stated(key.name)) tree.automatic.push_back(*setting);
  }
  for (const Setting& setting : tree.automatic) {
    if (setting.key == "optimizer.params.lr") tree.imply(setting, setting.key, "5e-05");
    if (setting.key == "scheduler.params.warmup_num_steps") tree.imply(setting, setting.key, "0");
    const bool is_size = setting.key == "train_batch_size" || setting.key == "train_micro_batch_size_per_gpu";
    if (is_size && !tree.stated("train_batch_size"))
      tree.imply(setting, "train_micro_batch_size_per_gpu", "8");
  }
}

void translate_autocast(SettingTree& tree) {
  const auto enabled = tree.take("torch_autocast.enabled");
  const auto dtype = tree.take("torch_autocast.dtype");
  if (!enabled || !value_of<bool>(*enabled)) {
    if (dtype) tree.notices.no_effect(*dtype, "because torch_autocast is not enabled");
    return;
  }
  const std::string type = dtype ? value_of<std::string>(*dtype) : "float16";
  const bool bf16 = type.ends_with("bfloat16") || type == "bf16";
  if (!bf16 && !type.ends_with("float16") && type != "fp16") throw dtype->must_be("bfloat16 or float16");
  tree.set(*enabled, bf16 ? "bf16.enabled" : "fp16.enabled", "true");
}

void translate_offload(SettingTree& tree) {
  if (const auto on = tree.take("zero_optimization.cpu_offload")) {
    // If the old switch is false, the newer key beside it may still turn the feature on.
    const Setting* device = tree.find(kOffloadKey);
    if (on->json != "false" || (device != nullptr && device->layer < on->layer))
      tree.set(*on, kOffloadKey, on->json == "true" ? R"("cpu")" : on->json);
  }
  if (const auto off = tree.take_value(kOffloadKey, "false")) tree.set(*off, kOffloadKey, R"("none")");
  if (const auto nvme = tree.take_value(kOffloadKey, R"("nvme")")) {
    tree.notices.add(fmt::format("{} is taken as cpu: {}.", nvme->where(), kNoNvme));
    tree.set(*nvme, kOffloadKey, R"("cpu")");
  }
}

void translate_expert_parallel(SettingTree& tree) {
  const auto enabled = tree.take("expert_parallel.enabled");
  if (enabled && value_of<bool>(*enabled)) {
    tree.rename("expert_parallel.autoep_size", "expert_parallel.size");
  } else if (const auto size = tree.take("expert_parallel.autoep_size")) {
    tree.notices.no_effect(*size, "because expert_parallel is not enabled");
  }
}

}  // namespace

void translate_deepspeed(SettingTree& tree, const DialectFiles& /*files*/) {
  refuse_missing_types(tree);
  settle_automatic(tree);
  translate_autocast(tree);
  translate_offload(tree);
  translate_expert_parallel(tree);
  // In DeepSpeed, a size of 0 means no tensor parallelism.
  if (const auto off = tree.take_value("tensor_parallel.size", "0")) {
    if (off->spelling == off->key) throw off->must_be("at least 1");
    tree.set(*off, off->key, "1");
  }

  for (const char* value : {"true", "false"}) {
    const auto zero = tree.take_value("zero_optimization", value);
    if (zero) tree.set(*zero, "zero_optimization.stage", value_of<bool>(*zero) ? "1" : "0");
  }
  if (const Setting* zero = tree.find("zero_optimization"); zero != nullptr && zero->json != "{}") {
    throw zero->must_be("a section, with keys such as \"stage\"");
  }
  if (const auto torch = tree.take("optimizer.params.torch_adam"); torch && value_of<bool>(*torch)) {
    const Setting* decoupled = tree.find("optimizer.params.adam_w_mode");
    const bool automatic =
        std::ranges::count(tree.automatic, "optimizer.params.weight_decay", &Setting::key) > 0;
    if (automatic || tree.stated("optimizer.params.weight_decay") ||
        (decoupled && decoupled->json == "false")) {
      tree.notices.no_effect(*torch);
    } else {
      tree.imply(*torch, "optimizer.params.weight_decay", "0.01");
    }
  }
  if (const auto interval = tree.take("pipeline.activation_checkpoint_interval")) {
    const bool recomputes = value_of<int64_t>(*interval, kSteps) > 0;
    tree.set(*interval, "activation_checkpointing.mode", recomputes ? "\"always\"" : "\"never\"");
    if (recomputes) tree.set(*interval, "activation_checkpointing.interval", interval->json);
  }
  const Setting* partition = tree.find("pipeline.partition");
  if (partition != nullptr && (partition->json == "\"best\"" || partition->json.starts_with("\"type:"))) {
    tree.notices.no_effect(*partition);
    tree.take("pipeline.partition");
  }
}

}  // namespace baton
