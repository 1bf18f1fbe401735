// The two ends of a model, which may share their matrix: the embedding, and the head with its loss.

#include <cmath>
#include <optional>

#include "layers/parts.h"

namespace baton::layers {
namespace {

using at::Tensor;

ParameterSpec token_table_spec(const ModelConfig& model) {
  return matrix_spec(model, "embedding.tokens", model.vocab_size, model.hidden_size,
                     model.embedding_init_method);
}

// dropout(tokens[ids] x scale + positions)
class Embedding final : public Layer {
 public:
  explicit Embedding(Builder& builder)
      : gpt_(builder.gpt()),
        model_(gpt_->model),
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
    gpt_->kernels->embedding_backward(model_.scale_embeddings ? d.mul(scale()) : d,
                                      batch.inputs.tensor().contiguous(), tokens_->gradient);
  }

  Tensor decode(const Tensor& ids, DecodeState& state) const override { return embed(ids, state.position); }

  void describe(LayerSpec& spec) const {
    const int64_t stream = gpt_->bytes(model_.hidden_size);
    const int64_t widened = gpt_->dtype == at::kFloat || is_lookup() ? 0 : 2 * stream;
    const double work = gpt_->work(2 * kStreamingCost * model_.hidden_size) + dropout_.cost();
    spec.output_shape = {model_.seq_length, model_.hidden_size};
    spec.cost = {.forward = work, .backward_weight = work};
    spec.memory = {.output = stream,
                   .pending = stream,
                   .forward_scratch = std::max(widened, dropout_.result_bytes()),
                   .backward_scratch = dropout_.result_bytes() + (model_.scale_embeddings ? stream : 0),
                   .saves_input = false};
  }

 private:
  double scale() const { return std::sqrt(static_cast<double>(model_.hidden_size)); }
  bool is_lookup() const {
    return !model_.scale_embeddings && positions_ == nullptr && model_.positions != Positions::Sinusoidal;
  }

  Tensor embed(const Tensor& ids, int64_t first_position) const {
    const int64_t length = ids.size(1);
    const int64_t hidden = model_.hidden_size;
    Tensor x = tokens_->value.index_select(0, ids.reshape(-1)).view({-1, length, hidden});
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
  const Parameter* tokens_;
  const Parameter* positions_ = nullptr;
  DropoutSite dropout_;
};

// cross_entropy(norm(x) w^T + bias). A tile of logits is used for the loss and both gradients while it is at
// hand, so in training all of the work waits for `backward_input`.
class Head final : public Layer {
 public:
  explicit Head(Builder& builder) : gpt_(builder.gpt()), model_(gpt_->model) {
    const int64_t rows = model_.vocab_size;
    const int64_t columns = model_.hidden_size;
    const InitMethod method = model_.head_init_method;
    if (model_.final_norm) norm_.emplace(builder, "head.norm");
    weight_ =
        builder.declare(model_.tie_embeddings ? token_table_spec(model_)
                                              : matrix_spec(model_, "head.output", rows, columns, method));
    bias_ =
        model_.head_bias ? builder.declare(bias_spec("head.output", rows, columns, method)) : no_parameter();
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
    return gpt_->kernels->linear(last, weight_->value, bias_->value).view(-1).to(at::kFloat);
  }

  void describe(LayerSpec& spec) const {
    const int64_t stream = gpt_->bytes(model_.hidden_size);
    const LayerCost norm = norm_ ? norm_->cost() : LayerCost{};
    const double per_logit = 6.0 * model_.hidden_size + kExponentialCost + kStreamingCost;
    spec.cost.backward_input = gpt_->work(per_logit * model_.vocab_size) + norm.forward + norm.backward_input;
    spec.fused_backward = true;

    Tally tally;
    if (norm_) norm_->tally_forward(tally);
    tally.make(stream, gpt_->kernels->head_scratch(gpt_->tokens(), model_.hidden_size, model_.vocab_size,
                                                   gpt_->dtype));
    if (norm_) {
      tally.release(stream);  // Its output.
      norm_->tally_backward_input(tally);
    }
    spec.memory.backward_scratch = tally.peak();
  }

 private:
  Tensor normalized(const Tensor& x, Tape& tape) const { return norm_ ? norm_->forward(x, tape) : x; }

  Kernels::HeadResult loss(const Tensor& x, const Kernels::HeadGradients& gradients, Tape& tape) const {
    return gpt_->kernels->head_loss(normalized(x, tape), weight_->value, bias_->value,
                                    tape.batch.targets.tensor().contiguous(), gradients);
  }

  std::shared_ptr<const Gpt> gpt_;
  const ModelConfig& model_;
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
