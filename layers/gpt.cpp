#include "layers/gpt.h"

#include "layers/builder.h"

namespace baton {

std::vector<LayerSpec> gpt_specs(const Config& config, const std::shared_ptr<const Kernels>& kernels,
                                 const ParameterPolicy& policy) {
  using namespace layers;
  const ModelConfig& model = config.model;
  const auto gpt = std::make_shared<const GptContext>(config, kernels, policy);

  std::vector<LayerSpec> specs{embedding_spec(gpt)};
  for (int64_t block = 0; block < model.num_layers; ++block) {
    if (model.parallel_residual) {
      specs.push_back(block_spec(gpt, block, BlockPart::Whole));
    } else {
      specs.push_back(block_spec(gpt, block, BlockPart::Attention));
      specs.push_back(block_spec(gpt, block, BlockPart::Mlp));
    }
  }
  specs.push_back(lm_head_spec(gpt));
  return specs;
}

double operations_per_token(const ModelConfig& model) {
  const int64_t queries = model.num_attention_heads * model.head_dim;
  const int64_t attention = 2 * model.hidden_size * (queries + model.num_kv_heads * model.head_dim);
  const int64_t mlp = (is_gated(model.activation) ? 3 : 2) * model.hidden_size * model.intermediate_size;
  const int64_t block = attention + queries * model.seq_length + mlp;
  const MoeConfig& moe = model.moe;
  const int64_t mixtures = moe.num_experts > 1 ? model.num_layers / moe.interval : 0;
  const int64_t more = (moe.top_k - 1) * mlp + model.hidden_size * moe.num_experts;
  return 6 * static_cast<double>(model.num_layers * block + mixtures * more +
                                 model.hidden_size * model.vocab_size);
}

}  // namespace baton
