#pragma once

#include "configs/dialects/dialect.h"

namespace baton {

// Deals with the `Translated` rows of neox_keys.cpp, and supplies GPT-NeoX's defaults.
void translate_neox(SettingTree& tree, const DialectFiles& files);
void translate_neox_model(SettingTree& tree, const DialectFiles& files);
void translate_neox_tokenizer(SettingTree& tree, const DialectFiles& files);
void translate_neox_data(SettingTree& tree);
void translate_neox_experts(SettingTree& tree, const DialectFiles& files);

// Whether GPT-NeoX's own keys describe a model with experts. `model.moe.num_experts` does not count: it adds
// experts of Baton's kind to any model.
bool has_neox_experts(const SettingTree& tree, const DialectFiles& files);

// The keys that mean something only to a model with experts.
inline constexpr std::string_view kNeoxExpertKeys =
    "moe_top_k moe_expert_interval expert_interval moe_loss_coeff moe_aux_loss_coeff moe_token_dropping "
    "moe_train_capacity_factor moe_router_type moe_glu moe_use_residual moe_jitter_eps "
    "moe_type moe_min_capacity moe_eval_capacity_factor";

// Translates the choice in `setting` into Baton's name for it. `words` lists the choices, separated by
// spaces: "a" if both call it a, "a=b" if Baton calls it b, and "a=" if Baton lacks it.
std::string neox_word(const Setting& setting, std::string_view words);

}  // namespace baton
