// The two ends of a model, which may share their matrix: the embedding, and the head with its loss.
// Tensor ranks divide the vocabulary in both.

#include <cmath>
#include <optional>

#include "layers/parts.h"
#include "layers/parallel/vocab_parallel_loss.h"

namespace baton::layers {
namespace {

using at::Tensor;

ParameterSpec token_table_spec(const ModelConfig& model) {
  return divided(matrix_spec(model, "embedding.tokens", model.vocab_size, model.hidden_size,
                             model.embedding_init_method));
}

// dropout(tokens[ids] x scale + positions)
class Embedding final : public Layer {
 public:
  explicit Embedding(Builder& builder)
      : gpt_(builder.gpt()),
        model_(gpt_->model),
        group_(builder.tensor_group("embedding")),
        own_(builder.own(model_.vocab_size)),
        tokens_(builder.declare(token_table_spec(model_))),
        dropout_(builder, "embedding", model_.embedding_dropout) {
    if (model_.positions != Positions::Learned) return;
    positions_ = builder.declare(matrix_spec(model_, "embedding.positions", model_.max_positions,
                                             model_.hidden_size, model_.embedding_init_method));
  }

  Forward forward(const Payload& ids, const MicroBatch& batch) const override {
    return {.output = dropout_.apply(embed(ids.tensor(), 0), Tape{batch})};
  }

  Backward backward_input(const Payload& dy, Tensors /*saved*/, const MicroBatch& /*batch*/) const override {
    return {.pending = dy.tensors};
  }

  void backward_weight(Tensors pending, const MicroBatch& batch) const override {
    const Tensor d = dropout_.apply(pending.front(), Tape{batch});
    if (positions_ != nullptr) {
      // A sample at a time: a reduction's order would depend on the thread count.
      for (const Tensor& sample : d.unbind(0)) positions_->gradient.narrow(0, 0, d.size(1)).add_(sample);
    }
    look_up_backward(model_.scale_embeddings ? d.mul(scale()) : d, batch.inputs.tensor().contiguous());
  }

  Tensor decode(const Tensor& ids, DecodeState& state) const override { return embed(ids, state.position); }

  void describe(LayerSpec& spec) const {
    const int64_t stream = gpt_->bytes(model_.hidden_size);
    const int64_t widened = gpt_->dtype == at::kFloat || is_lookup() ? 0 : 2 * stream;
    const double work = gpt_->work(2 * kStreamingCost * model_.hidden_size) + dropout_.cost();
    spec.output_shape = {model_.seq_length, model_.hidden_size};
    spec.cost = {.forward = work, .backward_weight = work};
    spec.tensor_traffic = group_.sum_traffic(stream);
    const int64_t summing = group_.sum_scratch(gpt_->tokens() * model_.hidden_size, gpt_->dtype);
    const int64_t copies = (model_.scale_embeddings ? 1 : 0) + (group_.alone() ? 0 : 1);
    spec.memory = {.output = stream,
                   .pending = stream,
                   .forward_scratch = std::max({widened, dropout_.result_bytes(), summing}),
                   .backward_scratch = dropout_.result_bytes() + copies * stream,
                   .saves_input = false};
  }

 private:
  double scale() const { return std::sqrt(static_cast<double>(model_.hidden_size)); }
  bool is_lookup() const {
    return !model_.scale_embeddings && positions_ == nullptr && model_.positions != Positions::Sinusoidal;
  }

  // Another rank's token gets some row of this rank's table, and is then masked.
  Tensor own_rows(const Tensor& ids) const { return ids.sub(own_.begin).remainder_(own_.size()); }
  Tensor elsewhere(const Tensor& ids) const {
    return ids.lt(own_.begin).logical_or_(ids.ge(own_.end)).unsqueeze(-1);
  }

  Tensor look_up(const Tensor& ids) const {
    if (group_.alone()) return tokens_->value.index_select(0, ids);
    return group_.sum("the output",
                     tokens_->value.index_select(0, own_rows(ids)).masked_fill_(elsewhere(ids), 0));
  }

  void look_up_backward(const Tensor& dy, const Tensor& ids) const {
    if (group_.alone()) return gpt_->kernels->embedding_backward(dy, ids, tokens_->gradient);
    gpt_->kernels->embedding_backward(dy.masked_fill(elsewhere(ids), 0), own_rows(ids), tokens_->gradient);
  }

  Tensor embed(const Tensor& ids, int64_t first_position) const {
    const int64_t length = ids.size(1);
    const int64_t hidden = model_.hidden_size;
    Tensor x = look_up(ids.reshape(-1)).view({-1, length, hidden});
    if (is_lookup()) return x;

    x = x.to(at::kFloat);
    if (model_.scale_embeddings) x.mul_(scale());
    if (positions_ != nullptr) x.add_(positions_->value.narrow(0, first_position, length));
    if (model_.positions == Positions::Sinusoidal) {
      const auto [cos, sin] = gpt_->positions.rows(first_position, length, x.device());
      x.slice(2, 0, hidden, 2).add_(sin);
      x.slice(2, 1, hidden, 2).add_(cos.narrow(1, 0, hidden / 2));
    }
    return x.to(tokens_->value.scalar_type());
  }

  std::shared_ptr<const Gpt> gpt_;
  const ModelConfig& model_;
  ProcessGroup group_;
  IndexRange own_;  // Of the vocabulary.
  const Parameter* tokens_;
  const Parameter* positions_ = nullptr;
  DropoutSite dropout_;
};

// cross_entropy(norm(x) w^T + bias). A tile of logits is used for the loss and both gradients while it is at
// hand, so in training all of the work waits for `backward_input`.
class Head final : public Layer {
 public:
  explicit Head(Builder& builder)
      : gpt_(builder.gpt()),
        model_(gpt_->model),
        group_(builder.tensor_group("head")),
        own_(builder.own(model_.vocab_size)) {
    const int64_t rows = model_.vocab_size;
    const int64_t columns = model_.hidden_size;
    const InitMethod method = model_.head_init_method;
    if (model_.final_norm) norm_.emplace(builder, "head.norm");
    weight_ = builder.declare(model_.tie_embeddings
                                  ? token_table_spec(model_)
                                  : divided(matrix_spec(model_, "head.output", rows, columns, method)));
    bias_ = model_.head_bias ? builder.declare(divided(bias_spec("head.output", rows, columns, method)))
                             : no_parameter();
  }

  Forward forward(const Payload& x, const MicroBatch& batch) const override {
    if (batch.training) return {.saved = x.tensors};
    Tape tape{batch};
    return {.output = loss(x.tensor(), {}, tape).loss};
  }

  Backward backward_input(const Payload& /*dy*/, Tensors saved, const MicroBatch& batch) const override {
    Tape tape{batch, std::move(saved)};
    auto [sum, dx] = loss(tape.pop_saved(),
                          {batch.loss_weight, weight_->gradient, bias_->gradient, /*wanted=*/true}, tape);
    if (norm_) {
      dx = norm_->backward_input(dx, {}, tape);
      norm_->backward_weight(tape);
    }
    return {.input_gradient = std::move(dx), .loss = std::move(sum)};
  }

  void backward_weight(Tensors /*pending*/, const MicroBatch& /*batch*/) const override {}

  Tensor decode(const Tensor& x, DecodeState& state) const override {
    Tape tape = Tape::for_decoding(state);
    const Tensor last = normalized(x.select(1, -1), tape);
    const Tensor own = gpt_->kernels->linear(last, weight_->value, bias_->value).view(-1);
    Tensor logits = own.new_empty({model_.vocab_size});
    Tensors shares;
    for (GroupRank share{0, group_.share().count}; share.index < share.count; ++share.index) {
      const auto [begin, end] = share.of(model_.vocab_size);
      shares.push_back(logits.slice(0, begin, end));
    }
    group_.exchange("the logits", Tensors(shares.size(), own), shares);
    return logits.to(at::kFloat);
  }

  void describe(LayerSpec& spec) const {
    const int64_t stream = gpt_->bytes(model_.hidden_size);
    const LayerCost norm = norm_ ? norm_->cost() : LayerCost{};
    const double per_logit = 6.0 * model_.hidden_size + kExponentialCost;
    spec.cost.backward_input = gpt_->work(per_logit * own_.size()) + norm.forward + norm.backward_input;
    spec.fused_backward = true;
    if (!group_.alone()) spec.tensor_traffic = vocab_parallel_traffic(group_, gpt_->tokens(), stream);

    MemoryEstimator memory;
    if (norm_) norm_->estimate_forward(memory);
    memory.make(stream, loss_scratch());
    if (norm_) {
      memory.release(stream);  // Its output.
      norm_->estimate_backward_input(memory);
    }
    spec.memory.backward_scratch = memory.peak();
  }

 private:
  Tensor normalized(const Tensor& x, Tape& tape) const { return norm_ ? norm_->forward(x, tape) : x; }

  Kernels::HeadResult loss(const Tensor& x, const Kernels::HeadGradients& gradients, Tape& tape) const {
    const Kernels& kernels = *gpt_->kernels;
    const Tensor input = normalized(x, tape);
    const Tensor targets = tape.batch.targets.tensor().contiguous();
    if (group_.alone()) return kernels.head_loss(input, weight_->value, bias_->value, targets, gradients);
    return vocab_parallel_loss(kernels, group_, own_.begin, input, weight_->value, bias_->value, targets,
                           gradients);
  }

  int64_t loss_scratch() const {
    const Kernels& kernels = *gpt_->kernels;
    if (group_.alone())
      return kernels.head_scratch(gpt_->tokens(), model_.hidden_size, own_.size(), gpt_->dtype);
    return vocab_parallel_scratch(kernels, group_, gpt_->tokens(), model_.hidden_size, own_.size(), gpt_->dtype);
  }

  std::shared_ptr<const Gpt> gpt_;
  const ModelConfig& model_;
  ProcessGroup group_;
  IndexRange own_;  // Of the vocabulary.
  std::optional<Norm> norm_;
  const Parameter* weight_;
  const Parameter* bias_;
};

}  // namespace

LayerSpec embedding_spec(const std::shared_ptr<const Gpt>& gpt) {
  return spec_of<Embedding>("embedding", gpt);
}
LayerSpec head_spec(const std::shared_ptr<const Gpt>& gpt) { return spec_of<Head>("head", gpt); }

}  // namespace baton::layers
