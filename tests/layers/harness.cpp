#include "tests/layers/harness.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "layers/gpt.h"
#include "layers/kernels/cpu/cpu_kernels.h"
#include "layers/random.h"

namespace baton::testing {

using at::Tensor;

std::vector<Architecture> architectures() {
  std::vector<Architecture> all;
  const auto add = [&](const std::string& name, void (*change)(ModelConfig&),
                       bool isolate_documents = false) {
    Config config;
    config.model = {.num_layers = 2,
                    .hidden_size = 50,
                    .num_attention_heads = 3,
                    .num_kv_heads = 3,
                    .head_dim = 24,
                    .intermediate_size = 71,
                    .seq_length = 37,
                    .max_positions = 83,
                    .vocab_size = 101};
    config.batch.micro = 3;
    config.data.isolate_documents = isolate_documents;
    change(config.model);
    all.push_back({name, config});
  };
  add("neox", [](ModelConfig&) {});
  add(
      "neox_dropout",
      [](ModelConfig& m) {
        m.seq_length = 70;
        m.hidden_dropout = 0.1;
        m.attention_dropout = 0.3;
        m.embedding_dropout = 0.2;
        m.tie_embeddings = m.head_bias = true;
        m.rotary_base = 500;
        m.rotary_scaling = {.type = RotaryScaling::Type::Linear, .factor = 2.5};
      },
      /*isolate_documents=*/true);
  add("gpt2", [](ModelConfig& m) {
    m.positions = Positions::Learned;
    m.activation = Activation::GeluTanh;
    m.parallel_residual = false;
    m.tie_embeddings = m.scale_attention_by_layer = true;
    m.hidden_dropout = m.attention_dropout = m.embedding_dropout = 0.1;
  });
  add(
      "llama",
      [](ModelConfig& m) {
        m.seq_length = 75;
        m.num_attention_heads = 6;
        m.num_kv_heads = 2;
        m.rotary_pct = 1;
        m.rotary_scaling = {.type = RotaryScaling::Type::Llama3, .factor = 8, .original_max_positions = 64};
        m.norm = NormKind::RmsNorm;
        m.norm_eps = 1e-2;
        m.activation = Activation::Swiglu;
        m.parallel_residual = m.qkv_bias = m.attention_output_bias = m.mlp_bias = false;
      },
      /*isolate_documents=*/true);
  add("early_neox", [](ModelConfig& m) {
    m.seq_length = 81;
    m.positions = Positions::Learned;
    m.activation = Activation::Geglu;
    m.sparse_attention = {.layers = {1}, .block_size = 11, .global_tokens = 3};
    m.parallel_residual = m.qkv_bias = false;
    m.head_bias = true;
  });
  add("post_norm", [](ModelConfig& m) {
    m.hidden_size = 51;
    m.positions = Positions::Sinusoidal;
    m.norm_placement = NormPlacement::Post;
    m.activation = Activation::Relu;
    m.parallel_residual = m.final_norm = false;
    m.scale_embeddings = m.head_bias = true;
  });
  add(
      "post_rms_dropout",
      [](ModelConfig& m) {
        m.num_kv_heads = 1;
        m.head_dim = 7;
        m.positions = Positions::None;
        m.norm = NormKind::RmsNorm;
        m.norm_placement = NormPlacement::Post;
        m.sparse_attention = {.layers = {0}, .block_size = 8, .global_tokens = 5};
        m.parallel_residual = m.scale_attention = false;
        m.hidden_dropout = m.attention_dropout = 0.25;
      },
      /*isolate_documents=*/true);
  add(
      "gemma",
      [](ModelConfig& m) {
        m.seq_length = 77;
        m.num_kv_heads = 1;
        m.rotary_pct = 1;
        m.rotary_scaling = {.type = RotaryScaling::Type::Linear, .factor = 8};
        m.norm = NormKind::RmsNorm;
        m.norm_placement = NormPlacement::Sandwich;
        m.qk_norm = QkNorm::Head;
        m.activation = Activation::GegluTanh;
        m.norm_unit_offset = m.tie_embeddings = m.scale_embeddings = true;
        m.parallel_residual = m.qkv_bias = m.attention_output_bias = m.mlp_bias = false;
        m.query_pre_attn_scalar = 13;
        m.attention_softcap = 2;
        m.logit_softcap = 1.5;
        m.padding_id = 7;
        m.sliding_window = {.size = 9, .full_interval = 2, .rotary_base = 30};
      },
      /*isolate_documents=*/true);
  add("olmo", [](ModelConfig& m) {
    m.rotary_pct = 0.5;
    m.rotary_base = 100;
    m.rotary_scaling = {.type = RotaryScaling::Type::Yarn,
                        .factor = 4,
                        .original_max_positions = 64,
                        .beta_fast = 8,
                        .truncate = false};
    m.norm = NormKind::RmsNorm;
    m.norm_placement = NormPlacement::AfterBranch;
    m.qk_norm = QkNorm::Full;
    m.parallel_residual = false;
    m.sliding_window = {.size = 20, .layers = {1}};
  });
  add("parallel_sandwich", [](ModelConfig& m) {
    m.rotary_scaling = {.type = RotaryScaling::Type::LongRope,
                        .factor = 4,
                        .original_max_positions = 30,
                        .short_factor = {1, 1.5, 2},
                        .long_factor = {2, 3, 7}};
    m.norm_placement = NormPlacement::Sandwich;
    m.norm_unit_offset = m.head_bias = true;
    m.qk_norm = QkNorm::Full;
    m.logit_softcap = 3;
    m.sliding_window.size = 15;
    m.sparse_attention = {.layers = {0}, .block_size = 8, .global_tokens = 5};
    m.hidden_dropout = m.attention_dropout = 0.2;
  });
  return all;
}

Config architecture(const std::string& name) {
  const auto all = architectures();
  return all.at(std::ranges::find(all, name, &Architecture::name) - all.begin()).config;
}

std::vector<std::shared_ptr<const Kernels>> all_kernels() {
  return {std::make_shared<Kernels>(), cpu_kernels()};
}

Tensor noise(const std::string& name, const std::vector<int64_t>& shape) {
  Tensor values = at::empty(shape, at::kFloat);
  CounterRng(0).initialize({name, shape, {Initializer::Kind::Normal, 1}}, 0,
                           {values.data_ptr<float>(), static_cast<size_t>(values.numel())});
  return values;
}

MicroBatch random_batch(const Config& config) {
  const int64_t length = config.model.seq_length;
  const std::vector<int64_t> shape{config.batch.micro, length};
  const auto tokens = [&](const std::string& name) {
    return noise(name, shape).mul(1e5).to(at::kLong).remainder(config.model.vocab_size);
  };
  MicroBatch batch{.inputs = tokens("inputs"),
                   .targets = tokens("targets").masked_fill(noise("ignored", shape).gt(1), -1),
                   .first_sample = (int64_t{1} << 32) - 2,  // The samples' numbers straddle a 32-bit word.
                   .loss_weight = 0.37};
  if (config.data.isolate_documents) {
    const Tensor starts = noise("starts", shape).gt(1.7).mul(at::arange(length));
    batch.document_starts = std::get<0>(starts.cummax(1)).to(at::kInt);
  }
  return batch;
}

::testing::AssertionResult close(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.sizes() != expected.sizes()) {
    return ::testing::AssertionFailure() << "the shape is " << actual.sizes() << ", not " << expected.sizes();
  }
  const auto error = actual.to(at::kDouble).sub(expected).abs().max().item<double>();
  const auto largest = expected.abs().max().item<double>();
  if (error <= tolerance * largest) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "off by " << error << " among values up to " << largest;
}

Tensor shard_of(const Tensor& whole, const ParameterSpec& spec, const ModelParallelRank& mp_rank) {
  const auto share_of = [](const Tensor& x, int dimension, GroupRank share) {
    const auto [begin, end] = share.of(x.size(dimension));
    return x.slice(dimension, begin, end);
  };
  Tensor own = spec.per_expert ? share_of(whole, 0, mp_rank.experts) : whole;
  if (!spec.split) return own;
  const auto& [dimension, sections] = *spec.split;
  Tensors parts = sections.empty() ? Tensors{own} : own.split_with_sizes(sections, dimension);
  for (Tensor& part : parts) part = share_of(part, dimension, mp_rank.tensor);
  return at::cat(parts, dimension);
}

Model::Model(const Config& config, const std::shared_ptr<const Kernels>& kernels, const PeerGroups& peers,
             const ParameterPolicy& policy)
    : specs(gpt_specs(config, kernels, policy)), tensor_group(peers.tensor) {
  for (const LayerSpec& spec : specs) {
    std::vector<const Parameter*> own;
    for (const ParameterSpec& parameter : spec.parameters) {
      const Tensor value = shard_of(noise(parameter.name, parameter.shape), parameter, peers.mp_rank());
      value.mul_(parameter.decays ? 1 / std::sqrt(static_cast<double>(parameter.shape.back())) : 0.2);
      if (parameter.name.ends_with("norm.weight")) value.add_(parameter.initializer.scale);
      const Parameter made{value.to(compute_dtype(parameter.storage.value_or(config.precision))),
                           parameter.role == Role::Trained ? value.new_zeros(value.sizes()) : Tensor()};
      own.push_back(&parameters.try_emplace(parameter.name, made).first->second);
    }
    layers.push_back(spec.build(own, peers));
  }
}

const ParameterSpec& Model::spec_of(const std::string& name) const {
  for (const LayerSpec& spec : specs) {
    const auto found = std::ranges::find(spec.parameters, name, &ParameterSpec::name);
    if (found != spec.parameters.end()) return *found;
  }
  throw std::out_of_range(name);
}

NamedTensors Model::weights() const {
  NamedTensors values;
  for (const auto& [name, parameter] : parameters) values[name] = parameter.value;
  return values;
}

NamedTensors Model::gradients() const {
  NamedTensors copies;
  for (const auto& [name, parameter] : parameters) {
    if (parameter.gradient.defined()) copies[name] = parameter.gradient.clone();
  }
  return copies;
}

Trace Model::train(const MicroBatch& batch) const {
  Trace trace;
  std::vector<Tensors> kept;
  for (const auto& layer : layers) {
    auto [output, saved] = layer->forward(kept.empty() ? batch.inputs : trace.outputs.back(), batch);
    if (!output.tensors.empty()) trace.outputs.push_back(output.tensor());
    kept.push_back(std::move(saved));
  }

  Tensor gradient;
  for (size_t i = layers.size(); i-- > 0;) {
    auto [input_gradient, pending, loss, statistics] =
        layers[i]->backward_input(gradient, std::move(kept[i]), batch);
    kept[i] = std::move(pending);
    gradient = input_gradient.tensor();
    if (gradient.defined()) trace.output_gradients.insert(trace.output_gradients.begin(), gradient);
    if (loss.defined()) trace.loss = loss;
    if (statistics.defined()) trace.statistics.insert(trace.statistics.begin(), statistics);
  }
  before_weight_pass();
  for (size_t i = 0; i < layers.size(); ++i) layers[i]->backward_weight(std::move(kept[i]), batch);
  trace.gradients = gradients();
  for (const auto& [name, term] : trace.gradients) {
    if (spec_of(name).sums_over_tensor_ranks) tensor_group.all_reduce(name, term);  // As the engine does.
  }
  return trace;
}

Tensors Model::evaluate(MicroBatch batch) const {
  batch.training = false;
  Tensors outputs;
  for (const auto& layer : layers) {
    auto [output, saved] = layer->forward(outputs.empty() ? batch.inputs : outputs.back(), batch);
    EXPECT_TRUE(saved.empty());
    outputs.push_back(output.tensor());
  }
  return outputs;
}

}  // namespace baton::testing
