#include "configs/dialects/neox.h"
#include "configs/keys/field.h"
#include "configs/reading/wording.h"

namespace baton {
namespace {

constexpr std::pair<std::string_view, std::string_view> kMissing[] = {
    {"moe_glu", "experts gated apart from the other MLPs (set \"activation\" instead)"},
    {"moe_use_residual", "a dense MLP beside the experts"},
    {"moe_jitter_eps", "noise on the router's input"}};

void translate_routing(SettingTree& tree, const DialectFiles& files) {
  const auto router = tree.take("moe_router_type");
  const bool sinkhorn = router ? neox_word(*router, "sinkhorn topk") == "sinkhorn" : files.define_model(tree);
  if (sinkhorn) {
    tree.notices.add(fmt::format(
        "{}: the experts are balanced by an auxiliary loss, model.moe.aux_loss_weight, where GPT-NeoX uses "
        "Sinkhorn's routing.",
        router ? router->origin : files.names()));
  }
  if (!files.define_model(tree)) return;
  tree.imply(files.last(), "model.moe.top_k", "1");
  tree.imply(files.last(), "model.moe.normalize_weights", "false");
}

void translate_capacity(SettingTree& tree) {
  const auto dropping = tree.take("moe_token_dropping");
  const auto factor = tree.take("moe_train_capacity_factor");
  if (dropping && value_of<bool>(*dropping)) {
    tree.set(factor ? *factor : *dropping, "model.moe.capacity_factor", factor ? factor->json : "1");
  } else if (factor) {
    tree.notices.no_effect(*factor, "unless moe_token_dropping is true");
  }
}

}  // namespace

void translate_neox_experts(SettingTree& tree, const DialectFiles& files) {
  const Setting* experts = tree.find("model.moe.num_experts");
  if (experts == nullptr || experts->json == "1") {
    for (const std::string_view name : split_at(kNeoxExpertKeys, ' ')) {
      if (const auto unused = tree.take(name))
        tree.notices.no_effect(*unused, "unless the model has experts");
    }
    return;
  }

  for (const auto& [name, feature] : kMissing) {
    const auto setting = tree.take(name);
    if (setting && setting->json != "false" && setting->json != "0")
      throw missing_feature(*setting, feature, setting->removal());
  }
  tree.rename("moe_top_k", "model.moe.top_k");
  for (const char* name : {"moe_loss_coeff", "moe_aux_loss_coeff"})
    tree.rename(name, "model.moe.aux_loss_weight");
  for (const char* name : {"moe_expert_interval", "expert_interval"}) {
    if (const Setting* interval = tree.find(name); interval != nullptr && interval->json != "1") {
      tree.notices.add(interval->where() +
                       ": the experts are in the last block of each interval, and in GPT-NeoX in the first.");
    }
    tree.rename(name, "model.moe.interval");
  }
  translate_routing(tree, files);
  translate_capacity(tree);
}

}  // namespace baton
