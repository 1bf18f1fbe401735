// The model that GPT-NeoX trained before it was rebuilt on Megatron: learned position embeddings, a GEGLU
// MLP, and heads that are 64 wide whatever the hidden size.

#include "configs/models/families.h"

namespace baton::families {

ModelFamily early_neox() {
  return {.name = "early_neox",
          .defaults = {.head_dim = 64,
                       .positions = Positions::Learned,
                       .activation = Activation::Geglu,
                       .parallel_residual = false,
                       .qkv_bias = false,
                       .head_bias = true,
                       .init_method = InitMethod::Torch,
                       .output_init_method = InitMethod::Torch,
                       .embedding_init_method = InitMethod::Normal,
                       .head_init_method = InitMethod::Torch}};
}

}  // namespace baton::families
