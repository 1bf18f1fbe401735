// A transformer block, or one half of it. With f for a branch and its dropout:
//
//   pre-norm:   y = x + f(norm(x)), with both branches in the sum where the residual is parallel
//   post-norm:  y = norm(x + f(x))
//
// Each tensor rank finds a term of f, and of its input's gradient, and all else is the same on all of them.
// They share the dropout mask, so the terms may be summed after it, and a parallel residual sums only once.

#include <fmt/format.h>

#include <array>
#include <ranges>

#include "layers/branches.h"
#include "layers/parts.h"

namespace baton::layers {
namespace {

using at::Tensor;

std::string name_of(int64_t block, BlockPart part) {
  if (part == BlockPart::Whole) return fmt::format("blocks.{}", block);
  return fmt::format("blocks.{}.{}", block, part == BlockPart::Attention ? "attention" : "mlp");
}

std::unique_ptr<Branch> make_branch(Builder& builder, const std::string& name, int64_t block,
                                    BlockPart part) {
  if (part == BlockPart::Attention) return make_attention(builder, name, block);
  if (builder.model().moe.in_block(block)) return make_moe(builder, name);
  return make_mlp(builder, name, {.rows = builder.gpt()->tokens()});
}

struct Sublayer {
  Sublayer(Builder& builder, const std::string& name, int64_t block, BlockPart part)
      : norm(builder, name + ".norm"),
        branch(make_branch(builder, name, block, part)),
        dropout(builder, name, builder.model().hidden_dropout) {}

  Tensor f(const Tensor& x, Tape& tape) const { return dropout.apply(branch->forward(x, tape), tape); }

  void estimate_f(MemoryEstimator& memory) const {
    branch->estimate_forward(memory);
    memory.make(0, dropout.result_bytes());
  }

  // The gradient that dropout made for the branch, if the branch leaves it pending.
  int64_t dropout_pending() const { return branch->keeps_gradient() ? dropout.result_bytes() : 0; }

  Norm norm;
  std::unique_ptr<Branch> branch;
  DropoutSite dropout;
};

class Block final : public Layer {
 public:
  Block(Builder& builder, int64_t block, BlockPart part)
      : gpt_(builder.gpt()), group_(builder.tensor_group(name_of(block, part))) {
    for (const BlockPart half : {BlockPart::Attention, BlockPart::Mlp}) {
      if (part == half || part == BlockPart::Whole)
        sublayers_.emplace_back(builder, name_of(block, half), block, half);
    }
  }

  Forward forward(const Payload& x, const MicroBatch& batch) const override {
    Tape tape{batch};
    Tensor y = run(x.tensor(), tape);
    return {std::move(y), std::move(tape.saved)};
  }

  Backward backward_input(const Payload& gradient, Tensors saved, const MicroBatch& batch) const override {
    const Tensor dy = gradient.tensor();
    Tape tape{batch, std::move(saved)};
    Tensor dx = dy;
    if (post_norm()) {
      const Sublayer& only = sublayers_.front();
      const Tensor dsum = only.norm.backward_input(dy, {}, tape);
      dx = gpt_->kernels->add(dsum, f_backward(only, dsum, tape), {});
    } else {
      for (const Sublayer& sublayer : sublayers_ | std::views::reverse) {
        dx = sublayer.norm.backward_input(f_backward(sublayer, dy, tape), /*residual=*/dx, tape);
      }
    }
    return {.input_gradient = std::move(dx),
            .pending = std::move(tape.pending),
            .statistics = std::move(tape.statistics)};
  }

  void backward_weight(Tensors pending, const MicroBatch& batch) const override {
    Tape tape{.batch = batch, .pending = std::move(pending)};
    for (const Sublayer& sublayer : sublayers_) {
      if (!post_norm()) sublayer.norm.backward_weight(tape);
      sublayer.branch->backward_weight(tape);
      if (post_norm()) sublayer.norm.backward_weight(tape);
    }
  }

  Tensor decode(const Tensor& x, DecodeState& state) const override {
    Tape tape = Tape::for_decoding(state);
    return run(x, tape);
  }

  void describe(LayerSpec& spec) const {
    const ModelConfig& model = gpt_->model;
    const int64_t stream = gpt_->bytes(model.hidden_size);
    spec.output_shape = {model.seq_length, model.hidden_size};
    spec.memory.output = stream;
    spec.tensor_traffic = group_.sum_traffic(stream);

    // Each branch leaves its input and its output's gradient; without dropout, they share that gradient.
    spec.memory.pending =
        model.hidden_dropout == 0 && sublayers_.front().branch->keeps_gradient() ? stream : 0;
    for (const Sublayer& sublayer : sublayers_) {
      const auto& [norm, branch, dropout] = sublayer;
      spec.memory.pending +=
          stream + sublayer.dropout_pending() + branch->pending_bytes() + norm.pending_bytes();
      const double residual = dropout.cost() + gpt_->work(kStreamingCost * model.hidden_size);
      spec.cost = spec.cost + norm.cost() + branch->cost() + LayerCost{residual, residual, 0};
      spec.tensor_traffic = spec.tensor_traffic + group_.sum_traffic(stream);
      branch->describe(spec);
    }

    const MemoryEstimator forward = estimate_forward(stream);
    spec.memory.saved = forward.held() - stream;
    spec.memory.forward_scratch = forward.peak() - forward.held();
    spec.memory.backward_scratch = estimate_backward(stream).peak();
  }

 private:
  bool post_norm() const { return gpt_->model.norm_placement == NormPlacement::Post; }

  Tensor run(const Tensor& x, Tape& tape) const {
    if (post_norm()) {
      const Sublayer& only = sublayers_.front();
      const Tensor sum = gpt_->kernels->add(x, group_.sum("the output", only.f(x, tape)), {});
      return only.norm.forward(sum, tape);
    }
    std::array<Tensor, 2> terms;
    for (size_t i = 0; i < sublayers_.size(); ++i)
      terms[i] = sublayers_[i].f(sublayers_[i].norm.forward(x, tape), tape);
    if (!group_.alone() && terms[1].defined()) terms[0].add_(std::exchange(terms[1], {}));
    return gpt_->kernels->add(x, group_.sum("the output", terms[0]), terms[1]);
  }

  Tensor f_backward(const Sublayer& sublayer, const Tensor& dy, Tape& tape) const {
    return group_.sum("the input's gradient",
                     sublayer.branch->backward_input(sublayer.dropout.apply(dy, tape), tape));
  }

  int64_t sum_scratch() const {
    return group_.sum_scratch(gpt_->tokens() * gpt_->model.hidden_size, gpt_->dtype);
  }

  void estimate_f_backward(const Sublayer& sublayer, MemoryEstimator& memory) const {
    memory.make(sublayer.dropout.result_bytes());
    sublayer.branch->estimate_backward_input(memory);
    memory.make(0, sum_scratch());
    memory.release(sublayer.dropout.result_bytes() - sublayer.dropout_pending());
  }

  // `stream` is the bytes of one [B, S, hidden] tensor.
  MemoryEstimator estimate_forward(int64_t stream) const {
    MemoryEstimator memory;
    for (const Sublayer& sublayer : sublayers_) {
      if (!post_norm()) sublayer.norm.estimate_forward(memory);
      sublayer.estimate_f(memory);
    }
    const int64_t terms = group_.alone() ? std::ssize(sublayers_) : 1;
    memory.release(stream * (std::ssize(sublayers_) - terms));
    memory.make(0, sum_scratch());
    memory.make(stream, gpt_->rowwise_scratch(gpt_->model.hidden_size));
    memory.release(stream * terms);
    if (post_norm()) sublayers_.front().norm.estimate_forward(memory);
    return memory;
  }

  MemoryEstimator estimate_backward(int64_t stream) const {
    MemoryEstimator memory;
    if (post_norm()) {
      const Sublayer& only = sublayers_.front();
      only.norm.estimate_backward_input(memory);
      memory.release(stream);  // The sum.
      estimate_f_backward(only, memory);
      memory.make(stream);
      memory.release(stream + only.dropout_pending());
    } else {
      int64_t earlier_dx = 0;
      for (const Sublayer& sublayer : sublayers_ | std::views::reverse) {
        estimate_f_backward(sublayer, memory);
        sublayer.norm.estimate_backward_input(memory);
        memory.release(stream + std::exchange(earlier_dx, stream));
      }
    }
    for (const Sublayer& sublayer : sublayers_) {
      sublayer.branch->estimate_backward_weight(memory);
      memory.release(sublayer.branch->pending_bytes() + stream + sublayer.dropout_pending());
    }
    return memory;
  }

  std::shared_ptr<const Gpt> gpt_;
  ProcessGroup group_;
  std::vector<Sublayer> sublayers_;
};

}  // namespace

LayerSpec block_spec(const std::shared_ptr<const Gpt>& gpt, int64_t block, BlockPart part) {
  LayerSpec spec = spec_of<Block>(name_of(block, part), gpt, block, part);
  spec.block = block;
  return spec;
}

}  // namespace baton::layers
