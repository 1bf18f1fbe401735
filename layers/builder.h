#pragma once

// How a GPT's layers become specs. A layer names its parameters in one place, its constructor, which runs
// once without tensors to describe the layer, and again to build it.

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <baton/config.h>
#include "layers/kernels/kernels.h"
#include <baton/layer.h>
#include "layers/positions.h"
#include "layers/random.h"
#include <baton/spec.h>
#include "layers/parallel/process_group.h"

namespace baton::layers {

// What all layers of one model share.
struct Gpt {
  Gpt(const Config& config, std::shared_ptr<const Kernels> chosen_kernels)
      : model(config.model),
        kernels(std::move(chosen_kernels)),
        rng(config.seed),
        positions(model),
        samples(config.batch.micro),
        dtype(compute_dtype(config.precision)),
        fullest{GroupRank::last_of(config.tensor_parallel_size), GroupRank::last_of(config.expert_parallel_size)} {}

  ModelConfig model;
  std::shared_ptr<const Kernels> kernels;
  RngTracker rng;
  PositionTable positions;

  // The micro-batch that costs and sizes are estimated for, and the seat: no share is larger than the last.
  int64_t samples;
  at::ScalarType dtype;
  ModelParallelRank fullest;

  int64_t tokens() const { return samples * model.seq_length; }
  int64_t bytes(int64_t rows, int64_t features) const { return rows * features * at::elementSize(dtype); }
  int64_t bytes(int64_t features) const { return bytes(tokens(), features); }
  int64_t rowwise_scratch(int64_t features) const {
    return kernels->rowwise_scratch(tokens() * features, dtype);
  }
  double work(double per_token) const { return static_cast<double>(tokens()) * per_token; }
};

// Stands for a bias that the model does not have, or a weight that is only described: it has no tensors.
inline const Parameter* no_parameter() {
  static const Parameter kNone;
  return &kNone;
}

class Builder {
 public:
  // For a layer that is only described.
  explicit Builder(std::shared_ptr<const Gpt> gpt) : gpt_(std::move(gpt)), mp_rank_(gpt_->fullest) {}

  Builder(std::shared_ptr<const Gpt> gpt, std::vector<const Parameter*> parameters, const PeerGroups& peers)
      : gpt_(std::move(gpt)), parameters_(std::move(parameters)), peers_(peers), mp_rank_(peers.mp_rank()) {}

  const std::shared_ptr<const Gpt>& gpt() const { return gpt_; }
  const ModelConfig& model() const { return gpt_->model; }
  const std::vector<ParameterSpec>& declared() const { return declared_; }

  // This rank's share of what tensor parallelism divides.
  IndexRange own(int64_t items) const { return mp_rank_.tensor.of(items); }
  ProcessGroup tensor_group(const std::string& name) const { return {peers_.tensor, mp_rank_.tensor, name}; }
  ProcessGroup expert_group(const std::string& name) const { return {peers_.experts, mp_rank_.experts, name}; }

  const Parameter* declare(ParameterSpec spec) {
    declared_.push_back(std::move(spec));
    return parameters_.empty() ? no_parameter() : parameters_.at(declared_.size() - 1);
  }

 private:
  std::shared_ptr<const Gpt> gpt_;
  std::vector<const Parameter*> parameters_;
  PeerGroups peers_;
  ModelParallelRank mp_rank_;
  std::vector<ParameterSpec> declared_;
};

// The spec of `L(builder, arguments...)`, whose `describe` adds the output's shape, the cost and the memory.
template <typename L, typename... Arguments>
LayerSpec spec_of(const std::string& name, const std::shared_ptr<const Gpt>& gpt, Arguments... arguments) {
  Builder describer(gpt);
  LayerSpec spec{.name = name};
  L(describer, arguments...).describe(spec);
  spec.parameters = describer.declared();
  spec.build = [gpt, arguments...](const std::vector<const Parameter*>& parameters, const PeerGroups& peers) {
    Builder builder(gpt, parameters, peers);
    return std::make_unique<L>(builder, arguments...);
  };
  return spec;
}

enum class BlockPart { Whole, Attention, Mlp };

LayerSpec embedding_spec(const std::shared_ptr<const Gpt>& gpt);
LayerSpec block_spec(const std::shared_ptr<const Gpt>& gpt, int64_t block, BlockPart part);
LayerSpec head_spec(const std::shared_ptr<const Gpt>& gpt);

}  // namespace baton::layers
