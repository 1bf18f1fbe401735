// The language model of FairScale's benchmarks, which follows the original Transformer (Vaswani et al.,
// 2017): sinusoidal positions, scaled token embeddings, a ReLU MLP, and a norm after each residual sum.

#include "configs/models/families.h"

namespace baton::families {

ModelFamily fairscale_lm() {
  return {.name = "fairscale_lm",
          .defaults = {.positions = Positions::Sinusoidal,
                       .norm_placement = NormPlacement::Post,
                       .final_norm = false,
                       .activation = Activation::Relu,
                       .parallel_residual = false,
                       .scale_embeddings = true,
                       .head_bias = true,
                       .init_method = InitMethod::Torch,
                       .output_init_method = InitMethod::Torch,
                       .embedding_init_method = InitMethod::Uniform,
                       .head_init_method = InitMethod::Uniform},
          .mlp_ratio = {.numerator = 1}};
}

}  // namespace baton::families
