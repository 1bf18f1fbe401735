#include "base/wording.h"
#include "configs/dialects/neox.h"
#include "configs/keys/field.h"

namespace baton {
namespace {

constexpr std::pair<std::string_view, std::string_view> kMissing[] = {
    {"moe_glu", "experts gated apart from the other MLPs"},
    {"moe_use_residual", "a dense MLP beside the experts"},
    {"moe_jitter_eps", "noise on the router's input"}};

void translate_routing(SettingTree& tree, const DialectFiles& files) {
  constexpr std::string_view kAdvice =
      "To send each token to its likeliest experts instead, add --set moe_router_type=topk; "
      "model.moe.aux_loss_weight then evens out their load";
  const auto router = tree.take("moe_router_type");
  if (router && neox_word(*router, "sinkhorn topk") == "sinkhorn")
    throw missing_feature(*router, "Sinkhorn routing", kAdvice);
  if (!router && has_neox_experts(tree, files)) {
    throw missing_feature(*tree.find("model.moe.num_experts"),
                          "Sinkhorn routing, which is GPT-NeoX's default moe_router_type", kAdvice);
  }
  if (const auto type = tree.take("moe_type")) {
    if (neox_word(*type, "megablocks deepspeed") == "deepspeed")
      throw missing_feature(*type, "DeepSpeed's gate, which routes with noise", type->removal());
    tree.notices.no_effect(*type);
  }

  if (!files.define_model(tree)) return;
  tree.imply(files.last(), "model.moe.top_k", "1");
  tree.imply(files.last(), "model.moe.normalize_weights", "false");
  if (has_neox_experts(tree, files)) tree.imply(files.last(), "model.moe.aux_loss_weight", "0");
}

void translate_placement(SettingTree& tree) {
  for (const char* name : {"moe_expert_interval", "expert_interval"}) {
    if (const Setting* interval = tree.find(name); interval != nullptr && interval->json != "1") {
      throw missing_feature(
          *interval, "experts in the first block of each interval",
          interval->removal() + "; \"model.moe.interval\" puts them in the last block of each");
    }
    tree.rename(name, "model.moe.interval");
  }
}

void translate_capacity(SettingTree& tree) {
  constexpr const char* kWhy = "unless moe_token_dropping is true";
  const auto dropping = tree.take("moe_token_dropping");
  const bool drops = dropping && value_of<bool>(*dropping);
  const auto factor = tree.take("moe_train_capacity_factor");
  if (drops) {
    tree.set(factor ? *factor : *dropping, "model.moe.capacity_factor", factor ? factor->json : "1");
  } else if (factor) {
    tree.notices.no_effect(*factor, kWhy);
  }
  for (const auto& [name, feature] : {std::pair("moe_min_capacity", "a least capacity for each expert"),
                                      {"moe_eval_capacity_factor", "token dropping in evaluation"}}) {
    const auto setting = tree.take(name);
    if (!setting || setting->json == "0") continue;
    if (drops) throw missing_feature(*setting, feature, setting->removal());
    tree.notices.no_effect(*setting, kWhy);
  }
}

}  // namespace

bool has_neox_experts(const SettingTree& tree, const DialectFiles& files) {
  const Setting* experts = tree.find("model.moe.num_experts");
  return experts != nullptr && experts->json != "1" && experts->spelling != experts->key &&
         files.define_model(tree);
}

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
  translate_placement(tree);
  translate_routing(tree, files);
  translate_capacity(tree);
}

}  // namespace baton
