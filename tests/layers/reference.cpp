#include "tests/layers/reference.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/pow.h>
#include <ATen/ops/where.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "layers/random.h"

namespace baton::testing {
namespace {

using at::Tensor;
using std::numbers::pi;

class Textbook {
 public:
  Textbook(const Config& config, const NamedTensors& weights, const MicroBatch& batch)
      : m_(config.model), rng_(config.seed), batch_(batch), length_(batch.inputs.tensor().size(1)) {
    for (const auto& [name, value] : weights) weights_[name] = value.to(at::kDouble).requires_grad_();
  }

  Reference run() {
    Tensors outputs{embedding()};
    for (int64_t block = 0; block < m_.num_layers; ++block) {
      const std::string prefix = "blocks." + std::to_string(block);
      const auto attend = [&](const Tensor& x) { return attention(x, prefix + ".attention", block); };
      const auto feed = [&](const Tensor& x) {
        return m_.moe.in_block(block) ? mixture(x, prefix + ".mlp") : mlp(x, prefix + ".mlp");
      };
      const auto term = [&](const Tensor& x, const std::string& name, const auto& f) {
        using enum NormPlacement;
        const NormPlacement placement = m_.norm_placement;
        Tensor y = f(placement == Pre || placement == Sandwich ? norm(x, name + ".norm") : x);
        if (placement == AfterBranch || placement == Sandwich) y = norm(y, name + ".output_norm");
        return dropout(y, name, m_.hidden_dropout);
      };
      const auto residual = [&](const Tensor& x, const std::string& name, const auto& f) {
        const Tensor sum = x + term(x, name, f);
        return m_.norm_placement == NormPlacement::Post ? norm(sum, name + ".norm") : sum;
      };
      const Tensor x = outputs.back();
      const Tensor attended = residual(x, prefix + ".attention", attend);
      if (!m_.parallel_residual) outputs.push_back(attended);
      outputs.push_back(m_.parallel_residual ? attended + term(x, prefix + ".mlp", feed)
                                             : residual(attended, prefix + ".mlp", feed));
    }

    const Tensor last = m_.final_norm ? norm(outputs.back(), "head.norm") : outputs.back();
    Tensor logits = linear(last, m_.tie_embeddings ? "embedding.tokens" : "head.output", false);
    if (m_.head_bias) logits = logits + weights_.at("head.output.bias");
    logits = capped(logits, m_.logit_softcap);
    const Tensor loss = at::cross_entropy_loss(logits.flatten(0, 1), batch_.targets.tensor().flatten(), {},
                                               at::Reduction::Sum, /*ignore_index=*/-1);
    for (const Tensor& output : outputs) output.retain_grad();
    Tensor objective = loss * batch_.loss_weight;
    for (const Tensor& values : statistics_)
      objective =
          objective + values[0] * m_.moe.aux_loss_weight * batch_.auxiliary_weight / std::ssize(statistics_);
    objective.backward();

    Trace trace{.outputs = outputs, .loss = loss, .statistics = statistics_};
    for (const Tensor& output : outputs) trace.output_gradients.push_back(output.grad());
    for (const auto& [name, weight] : weights_) trace.gradients[name] = weight.grad();
    return {trace, logits};
  }

 private:
  static Tensor range(int64_t end, int64_t step = 1) { return at::arange(0, end, step, at::kDouble); }

  Tensor linear(const Tensor& x, const std::string& name, bool bias) const {
    const Tensor y = x.matmul(weights_.at(name + ".weight").t());
    return bias ? y + weights_.at(name + ".bias") : y;
  }

  static Tensor capped(const Tensor& x, double cap) { return cap > 0 ? cap * (x / cap).tanh() : x; }

  Tensor norm(const Tensor& x, const std::string& name) const {
    const Tensor gain = weights_.at(name + ".weight") + (m_.norm_unit_offset ? 1 : 0);
    if (m_.norm == NormKind::RmsNorm) return gain * x / (x.square().mean(-1, true) + m_.norm_eps).sqrt();
    return at::layer_norm(x, {x.size(-1)}, gain, weights_.at(name + ".bias"), m_.norm_eps);
  }

  // x is [B, heads, S, D].
  Tensor qk_norm(const Tensor& x, const std::string& name) const {
    if (m_.qk_norm != QkNorm::Full) return m_.qk_norm == QkNorm::Head ? norm(x, name) : x;
    return norm(x.transpose(1, 2).flatten(2), name).unflatten(2, {-1, m_.head_dim}).transpose(1, 2);
  }

  Tensor dropout(const Tensor& x, const std::string& site, double probability) const {
    if (!batch_.training || probability == 0) return x;
    const Dropout mask{probability, rng_.stream(site + ".dropout"), batch_.first_sample};
    const Tensor kept = at::empty(x.sizes(), at::kDouble);
    auto* values = kept.data_ptr<double>();
    const int64_t per_sample = x.numel() / x.size(0);
    for (int64_t i = 0; i < x.numel(); ++i) values[i] = mask.keeps(i / per_sample, i % per_sample) ? 1 : 0;
    return x * kept / (1 - probability);
  }

  Tensor embedding() const {
    const int64_t hidden = m_.hidden_size;
    Tensor x = weights_.at("embedding.tokens.weight")
                   .index_select(0, batch_.inputs.tensor().flatten())
                   .view({-1, length_, hidden});
    x = at::where(batch_.inputs.tensor().eq(m_.padding_id).unsqueeze(2), x.detach(), x);
    if (m_.scale_embeddings) x = x * std::sqrt(static_cast<double>(hidden));
    if (m_.positions == Positions::Learned)
      x = x + weights_.at("embedding.positions.weight").slice(0, 0, length_);
    if (m_.positions == Positions::Sinusoidal) {
      const Tensor odd = range(hidden).remainder(2);
      const Tensor angles = range(length_).outer(at::pow(10000, (odd - range(hidden)) / hidden));
      x = x + at::where(odd > 0, angles.cos(), angles.sin());
    }
    return dropout(x, "embedding", m_.embedding_dropout);
  }

  // x is [B, heads, S, D].
  Tensor rotary(const Tensor& x, int64_t block) const {
    if (m_.positions != Positions::Rotary) return x;
    const int64_t r = m_.rotary_dims();
    const bool local = m_.sliding_window.in_block(block) && m_.sliding_window.rotary_base > 0;
    const RotaryScaling& s = local ? m_.sliding_window.rotary_scaling : m_.rotary_scaling;
    const double base = local ? m_.sliding_window.rotary_base : m_.rotary_base;
    Tensor f = at::pow(base, -range(r, 2) / r);
    if (s.type == RotaryScaling::Type::Linear) f = f / s.factor;
    if (s.type == RotaryScaling::Type::Llama3) {
      const Tensor turns = f * s.original_max_positions / (2 * pi);
      const Tensor t = ((turns - s.low_freq_factor) / (s.high_freq_factor - s.low_freq_factor)).clamp(0, 1);
      f = f * (t + (1 - t) / s.factor);
    }
    if (s.type == RotaryScaling::Type::Yarn) {  // Without truncation, the ramp is linear in log(turns).
      const Tensor turns = f * s.original_max_positions / (2 * pi);
      const Tensor t = ((turns / s.beta_slow).log() / std::log(s.beta_fast / s.beta_slow)).clamp(0, 1);
      f = f * (t + (1 - t) / s.factor);
    }
    if (s.type == RotaryScaling::Type::LongRope) {
      const std::vector<double>& factors =
          length_ > s.original_max_positions ? s.long_factor : s.short_factor;
      for (int64_t j = 0; j < r / 2; ++j) f[j].div_(factors[j]);
    }
    const Tensor angles = range(length_).outer(f).repeat({1, 2});
    const Tensor swapped = at::cat({-x.slice(3, r / 2, r), x.slice(3, 0, r / 2)}, 3);
    return at::cat(
        {s.magnitude() * (x.slice(3, 0, r) * angles.cos() + swapped * angles.sin()), x.slice(3, r)}, 3);
  }

  Tensor visible(int64_t block) const {
    const Tensor j = range(length_);
    const Tensor i = j.unsqueeze(1);
    Tensor seen = j <= i;
    if (m_.sliding_window.in_block(block)) seen = seen & (i - j < m_.sliding_window.size);
    const SparseAttention& sparse = m_.sparse_attention;
    if (std::ranges::count(sparse.layers, block) != 0) {
      seen = seen & (((i / sparse.block_size).floor() == (j / sparse.block_size).floor()) |
                     (j < sparse.global_tokens));
    }
    const Tensor& starts = batch_.document_starts;
    return starts.defined() ? seen & (starts.unsqueeze(1) == starts.unsqueeze(2)).unsqueeze(1) : seen;
  }

  Tensor attention(const Tensor& x, const std::string& name, int64_t block) const {
    const int64_t group = m_.num_attention_heads / m_.num_kv_heads;
    const auto qkv = linear(x, name + ".qkv", m_.qkv_bias)
                         .unflatten(2, {-1, m_.head_dim})
                         .transpose(1, 2)
                         .split_with_sizes({m_.num_attention_heads, m_.num_kv_heads, m_.num_kv_heads}, 1);
    const Tensor q = rotary(qk_norm(qkv[0], name + ".q_norm"), block);
    const Tensor k = rotary(qk_norm(qkv[1], name + ".k_norm"), block);
    Tensor scores = q.matmul(k.repeat_interleave(group, 1).transpose(2, 3));
    const int64_t scalar = m_.query_pre_attn_scalar > 0 ? m_.query_pre_attn_scalar : m_.head_dim;
    if (m_.scale_attention) scores = scores / std::sqrt(static_cast<double>(scalar));
    if (m_.scale_attention_by_layer) scores = scores / (block + 1);
    const Tensor p =
        dropout(capped(scores, m_.attention_softcap).masked_fill(~visible(block), -INFINITY).softmax(3),
                name + ".probabilities", m_.attention_dropout);
    const Tensor mixed = p.matmul(qkv[2].repeat_interleave(group, 1)).transpose(1, 2).flatten(2);
    return linear(mixed, name + ".out", m_.attention_output_bias);
  }

  Tensor activation(const Tensor& x) const {
    const auto gelu = [](const Tensor& z) { return z * (1 + (z / std::numbers::sqrt2).erf()) / 2; };
    const auto gelu_tanh = [](const Tensor& z) {
      return z * (1 + (std::sqrt(2 / pi) * (z + 0.044715 * z.pow(3))).tanh()) / 2;
    };
    const auto halves = x.chunk(2, -1);
    switch (m_.activation) {
      case Activation::Gelu:
        return gelu(x);
      case Activation::GeluTanh:
        return gelu_tanh(x);
      case Activation::Relu:
        return x.clamp_min(0);
      case Activation::Relu2:
        return x.clamp_min(0).square();
      case Activation::Geglu:
        return gelu(halves[0]) * halves[1];
      case Activation::GegluTanh:
        return gelu_tanh(halves[0]) * halves[1];
      case Activation::Swiglu:
        break;
    }
    return halves[0] * halves[0].sigmoid() * halves[1];
  }

  Tensor mlp(const Tensor& x, const std::string& name) const {
    const Tensor activated = activation(linear(x, name + ".up", m_.mlp_bias));
    return linear(activated, name + ".down", m_.mlp_bias);
  }

  // Every expert sees every token, and `taken` says which results count.
  Tensor mixture(const Tensor& input, const std::string& name) {
    const MoeConfig& moe = m_.moe;
    const Tensor x = input.flatten(0, 1);
    const int64_t tokens = x.size(0);
    const Tensor p = linear(x, name + ".router", false).softmax(1);
    const bool limited = batch_.training && moe.capacity_factor != 0;
    const int64_t hundredths = limited ? std::llround(100 * moe.capacity_factor) : 100 * moe.num_experts;

    const Tensor chosen = at::empty(p.sizes(), at::kDouble).zero_();
    const Tensor taken = chosen.clone();
    const auto probability = p.accessor<double, 2>();
    auto is_chosen = chosen.accessor<double, 2>();
    std::vector<int64_t> load(moe.num_experts);
    for (int64_t choice = 0; choice < moe.top_k; ++choice) {
      for (int64_t t = 0; t < tokens; ++t) {
        int64_t best = -1;
        for (int64_t e = 0; e < moe.num_experts; ++e) {
          if (is_chosen[t][e] == 0 && (best < 0 || probability[t][e] > probability[t][best])) best = e;
        }
        is_chosen[t][best] = 1;
        if (100 * moe.num_experts * load[best]++ < hundredths * moe.top_k * tokens)
          taken.accessor<double, 2>()[t][best] = 1;
      }
    }
    Tensors values{(moe.num_experts * chosen.mean(0).dot(p.mean(0))).view(1), chosen.mean(0) / moe.top_k};
    if (limited) values.push_back((1 - taken.sum() / chosen.sum()).view(1));
    statistics_.push_back(at::cat(values));

    const auto each = [&](const Tensor& rows, const std::string& part) {
      const Tensor y = rows.matmul(weights_.at(name + part + ".weight").transpose(1, 2));
      return m_.mlp_bias ? y + weights_.at(name + part + ".bias").unsqueeze(1) : y;
    };
    const Tensor results = each(activation(each(x, ".experts.up")), ".experts.down");  // [E, T, hidden]
    const Tensor weights = moe.normalize_weights ? p * taken / (p * chosen).sum(1, true) : p * taken;
    return (results * weights.t().unsqueeze(2)).sum(0).view(input.sizes());
  }

  const ModelConfig& m_;
  CounterRng rng_;
  const MicroBatch& batch_;
  int64_t length_;
  NamedTensors weights_;
  Tensors statistics_;  // Of each mixture, with its auxiliary loss first.
};

}  // namespace

Reference reference(const Config& config, const NamedTensors& weights, const MicroBatch& batch) {
  return Textbook(config, weights, batch).run();
}

}  // namespace baton::testing
