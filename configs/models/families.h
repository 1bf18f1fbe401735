#pragma once

// Declares the function that defines each family, so that one family can start as a copy of another.
// Code outside this folder looks families up through family.h.

#include "configs/models/family.h"

namespace baton::families {

#define BATON_FAMILY(name) ModelFamily name();
#include "configs/models/families.inc"
#undef BATON_FAMILY

// transformers adds the auxiliary loss only if the routers output their logits, whatever its coefficient.
inline void read_auxiliary_loss_switch(const HfConfigReader& config, MoeConfig& moe) {
  bool adds_auxiliary_loss = false;
  config.read("output_router_logits", adds_auxiliary_loss);
  if (!adds_auxiliary_loss) moe.aux_loss_weight = 0;
}

// transformers 5 holds the experts fused in memory, and saves them so unless `save_original_format` is set.
inline std::vector<AlternativeName> fused_experts() {
  return {{"blocks.{}.mlp.router.weight", "layers.{}.mlp.gate.weight"},
          {"blocks.{}.mlp.experts.up.weight", "layers.{}.mlp.experts.gate_up_proj"},
          {"blocks.{}.mlp.experts.down.weight", "layers.{}.mlp.experts.down_proj"}};
}

}  // namespace baton::families
