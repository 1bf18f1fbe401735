#pragma once

// The language-modelling loss: the cross-entropy of softmax(x w^T + bias), summed over the counted tokens.
// The logits may have a soft cap, and the gradients may include PaLM's z-loss (Chowdhery et al., 2022).
//
// The logits of a micro-batch, [tokens, vocabulary], can be larger than all other activations together. So
// the projection, the loss and both gradients are fused, and work on one tile of logits at a time. That is
// written four times: the portable, CPU and GPU kernels, and the vocabulary-parallel form. `LossOptions`
// tells all four what to do.

#include "layers/builder.h"
#include "layers/estimate.h"
#include "layers/parallel/vocab_parallel_loss.h"

namespace baton::layers {

class CrossEntropyLoss {
 public:
  CrossEntropyLoss(const Builder& builder, const std::string& name)
      : gpt_(*builder.gpt()), group_(builder.tensor_group(name)), own_(builder.own(gpt_.model.vocab_size)) {}

  // x is [B, S, hidden] and `targets` [B, S]. `w` and `bias` have this rank's rows of the vocabulary.
  LossResult operator()(const at::Tensor& x, const at::Tensor& w, const at::Tensor& bias,
                        const at::Tensor& targets, LossOptions options) const {
    options = completed(std::move(options));
    if (group_.size() == 1) return gpt_.kernels->head_loss(x, w, bias, targets, options);
    return vocab_parallel_loss(*gpt_.kernels, group_, own_.begin, x, w, bias, targets, options);
  }

  // Of the forward pass alone: a product, and an exponential for each logit.
  // The vocabulary-parallel form is not fused, and makes several more passes over its logits.
  double forward_cost() const {
    const double passes = group_.size() > 1 ? 6 * kStreamingCost : 0;
    return gpt_.work((2.0 * gpt_.model.hidden_size + kExponentialCost + passes) * own_.size());
  }

  // With the backward pass: two more products, or one if w is frozen.
  double cost(bool trains) const {
    return forward_cost() + gpt_.work((trains ? 4.0 : 2.0) * gpt_.model.hidden_size * own_.size());
  }

  // Into which pipeline stages may divide the vocabulary. Tensor ranks have divided it already.
  int64_t sections() const {
    return group_.size() > 1 ? 1 : gpt_.kernels->head_sections(own_.size(), completed({}));
  }

  int64_t weight_bytes() const { return gpt_.bytes(own_.size(), gpt_.model.hidden_size); }

  int64_t scratch(const std::optional<VocabularyPart>& part) const {
    const int64_t hidden = gpt_.model.hidden_size;
    if (group_.size() == 1)
      return gpt_.kernels->head_scratch(gpt_.tokens(), hidden, own_.size(), completed({.part = part}),
                                        gpt_.dtype);
    return vocab_parallel_scratch(*gpt_.kernels, group_, gpt_.tokens(), hidden, own_.size(), gpt_.dtype);
  }

  LayerTraffic traffic() const {
    if (group_.size() == 1) return {};
    return vocab_parallel_traffic(group_, gpt_.tokens(), gpt_.bytes(gpt_.model.hidden_size));
  }

 private:
  // Adds the options that are the same in every call.
  LossOptions completed(LossOptions options) const {
    options.softcap = gpt_.model.logit_softcap;
    options.z_loss = gpt_.z_loss;
    options.sequence_size = gpt_.largest_shards.sequence.size();
    return options;
  }

  const GptContext& gpt_;
  ProcessGroup group_;
  IndexRange own_;  // This rank's range of the vocabulary.
};

}  // namespace baton::layers
