#include "layers/qk_norm.h"

#include <ranges>

namespace baton::layers {

using at::Tensor;

namespace {

Norm::Shape norm_shape(const ModelConfig& model, int64_t heads) {
  if (model.qk_norm == QkNorm::Head) return {model.head_dim, heads, Norm::Parallelism::ByRows};
  return {heads * model.head_dim, 1, Norm::Parallelism::ByFeatures};
}

}  // namespace

Tensor QueryKeyNorm::Section::of(const Tensor& qkv) const {
  return qkv.slice(2, columns.begin, columns.end).unflatten(2, {-1, norm.features()});
}

std::array<QueryKeyNorm::Section, 2> QueryKeyNorm::make_sections(Builder& builder, const std::string& name) {
  const ModelConfig& model = builder.model();
  const int64_t queries = builder.own(model.num_attention_heads).size() * model.head_dim;
  const int64_t keys = builder.own(model.num_kv_heads).size() * model.head_dim;
  return {
      Section{{0, queries}, Norm(builder, name + ".q_norm", norm_shape(model, model.num_attention_heads))},
      Section{{queries, queries + keys},
              Norm(builder, name + ".k_norm", norm_shape(model, model.num_kv_heads))}};
}

QueryKeyNorm::QueryKeyNorm(Builder& builder, const std::string& name)
    : gpt_(*builder.gpt()), sections_(make_sections(builder, name)) {}

void QueryKeyNorm::forward(const Tensor& qkv, Tape& tape) const {
  for (const Section& section : sections_) {
    // The norm saves its input, so that must be a copy even where the view is contiguous.
    const Tensor x = section.of(qkv);
    x.copy_(section.norm.forward(x.clone(at::MemoryFormat::Contiguous), tape));
  }
}

void QueryKeyNorm::backward_input(const Tensor& dqkv, Tape& tape) const {
  for (const Section& section : sections_ | std::views::reverse) {
    const Tensor d = section.of(dqkv);
    d.copy_(section.norm.backward_input(d.clone(at::MemoryFormat::Contiguous), {}, tape));
  }
}

void QueryKeyNorm::backward_weight(Tape& tape) const {
  for (const Section& section : sections_) section.norm.backward_weight(tape);
}

int64_t QueryKeyNorm::pending_bytes() const {
  return sections_[0].norm.pending_bytes() + sections_[1].norm.pending_bytes();
}

LayerCost QueryKeyNorm::cost() const {
  const double copies = gpt_.work(2 * kStreamingCost * static_cast<double>(sections_[1].columns.end));
  return sections_[0].norm.cost() + sections_[1].norm.cost() + LayerCost{copies, copies, 0};
}

LayerTraffic QueryKeyNorm::traffic() const {
  return sections_[0].norm.traffic() + sections_[1].norm.traffic();
}

void QueryKeyNorm::estimate_forward(MemoryEstimator& memory) const {
  for (const auto& [columns, norm] : sections_) {
    memory.allocate(norm.input_bytes());
    norm.estimate_forward(memory);
    memory.release(norm.input_bytes());  // The result.
  }
}

void QueryKeyNorm::estimate_backward_input(MemoryEstimator& memory) const {
  for (const auto& [columns, norm] : sections_ | std::views::reverse) {
    memory.allocate(norm.input_bytes());
    norm.estimate_backward_input(memory);
    memory.release(3 * norm.input_bytes());  // The gradient's copy, the result and the saved input.
  }
}

}  // namespace baton::layers
