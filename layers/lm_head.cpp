// The last layer: the final norm, the projection to the vocabulary, and the loss. Tensor ranks divide the
// vocabulary.
//
// The loss finds the gradients of x and w while it has each tile of logits at hand. So in training the
// forward pass only saves its input, and `backward_input` does all the work.

#include <optional>

#include "layers/kernels/portable/tiles.h"
#include "layers/loss.h"
#include "layers/norm.h"
#include "layers/parameters.h"

namespace baton::layers {
namespace {

using at::Tensor;

class LmHead final : public Layer {
 public:
  explicit LmHead(Builder& builder)
      : gpt_(builder.gpt()),
        model_(gpt_->model),
        group_(builder.tensor_group("head")),
        loss_(builder, "head") {
    const int64_t rows = model_.vocab_size;
    const int64_t columns = model_.hidden_size;
    const InitMethod method = model_.head_init_method;
    if (model_.final_norm) norm_.emplace(builder, "head.norm", Norm::Shape{columns});
    weight_ = builder.declare(
        model_.tie_embeddings ? token_table_spec(model_)
                              : vocab_parallel(matrix_spec(model_, "head.output", rows, columns, method)));
    if (model_.head_bias)
      bias_ = builder.declare(vocab_parallel(bias_spec("head.output", rows, columns, method)));
  }

  Forward forward(const Payload& x, const MicroBatch& batch) const override {
    if (batch.training) return {.saved = x.tensors};
    Tape tape{batch};
    return {.output = loss(x.tensor(), {}, tape).loss};
  }

  Backward backward_input(const Payload& /*dy*/, Tensors saved, const MicroBatch& batch) const override {
    Tape tape{batch, std::move(saved)};
    const LossOptions options{.loss_weight = batch.loss_weight,
                              .dw = weight_.gradient(),
                              .dbias = bias_.gradient(),
                              .backward = true};
    auto [sum, dx] = loss(tape.pop_saved(), options, tape);
    if (norm_) {
      dx = norm_->backward_input(dx, {}, tape);
      norm_->backward_weight(tape);
    }
    return {.input_gradient = std::move(dx), .loss = std::move(sum)};
  }

  void backward_weight(Tensors /*pending*/, const MicroBatch& /*batch*/) const override {}

  // Only the last position needs logits. Each rank computes them for its part of the vocabulary, and they are
  // all-gathered.
  Tensor decode(const Tensor& x, DecodeState& state) const override {
    Tape tape = Tape::for_decoding(state);
    const Tensor last = normalized(x.select(1, -1), tape);
    const Tensor own = gpt_->kernels->linear(last, weight_.value(), bias_.value()).view(-1);
    Tensor logits = own.new_empty({model_.vocab_size});
    Tensors shards;
    for (int rank = 0; rank < group_.size(); ++rank) {
      const auto [begin, end] = GroupRank{rank, group_.size()}.of(model_.vocab_size);
      shards.push_back(logits.slice(0, begin, end));
    }
    group_.all_to_all("the logits", Tensors(shards.size(), own), shards);
    return portable::apply_softcap(logits.to(at::kFloat), model_.logit_softcap);
  }

  void describe(LayerSpec& spec) const {
    const int64_t stream = gpt_->bytes(model_.hidden_size);
    const LayerCost norm = norm_ ? norm_->cost() : LayerCost{};
    spec.cost.backward_input = loss_.cost(weight_.trains()) + norm.forward + norm.backward_input;
    spec.fused_backward = true;
    spec.tensor_traffic = loss_.traffic();

    MemoryEstimator memory;
    if (norm_) norm_->estimate_forward(memory);
    memory.allocate(stream, loss_.scratch() + (weight_.is_converted() ? loss_.weight_bytes() : 0));
    if (norm_) {
      memory.release(stream);  // The norm's output.
      norm_->estimate_backward_input(memory);
    }
    spec.memory.backward_scratch = memory.peak();
  }

 private:
  Tensor normalized(const Tensor& x, Tape& tape) const { return norm_ ? norm_->forward(x, tape) : x; }

  LossResult loss(const Tensor& x, const LossOptions& options, Tape& tape) const {
    return loss_(normalized(x, tape), weight_.value(), bias_.value(),
                 tape.batch.targets.tensor().contiguous(), options);
  }

  std::shared_ptr<const GptContext> gpt_;
  const ModelConfig& model_;
  ProcessGroup group_;
  CrossEntropyLoss loss_;
  std::optional<Norm> norm_;
  Weight weight_;
  Weight bias_;
};

}  // namespace

LayerSpec lm_head_spec(const std::shared_ptr<const GptContext>& gpt) { return spec_of<LmHead>("head", gpt); }

}  // namespace baton::layers
