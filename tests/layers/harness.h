#pragma once

#include <baton/config.h>
#include <baton/layer.h>
#include <baton/spec.h>
#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "layers/gpt.h"
#include "layers/kernels/kernels.h"

namespace baton::testing {

struct Architecture {
  std::string name;
  Config config;
};

// Small models of odd sizes that between them make every choice of ModelConfig.
std::vector<Architecture> architectures();
Config architecture(const std::string& name);

std::vector<std::shared_ptr<const Kernels>> all_kernels();

// Standard normal fp32 values that depend only on `name`.
at::Tensor noise(const std::string& name, const std::vector<int64_t>& shape);

// Random tokens, of which some do not count; packed documents if the config isolates them.
MicroBatch random_batch(const Config& config);

// Succeeds if no element is further off than `tolerance` times the largest expected magnitude.
::testing::AssertionResult close(const at::Tensor& actual, const at::Tensor& expected, double tolerance);

// The part of a parameter, or of its gradient, that the rank in `mp_rank` holds.
at::Tensor shard_of(const at::Tensor& whole, const ParameterSpec& spec, const ModelParallelRank& mp_rank);

using NamedTensors = std::map<std::string, at::Tensor>;

// What a training pass over one micro-batch gives.
struct Trace {
  Tensors outputs;           // Of each layer but the head.
  Tensors output_gradients;  // Likewise.
  at::Tensor loss;
  NamedTensors gradients;
  Tensors statistics;  // Of each layer that has any.
};

// All layers of a config, with random weights: no bias is zero and no gain is one.
struct Model {
  Model(const Config& config, const std::shared_ptr<const Kernels>& kernels, const PeerGroups& peers = {},
        const ParameterPolicy& policy = {});

  const ParameterSpec& spec_of(const std::string& name) const;
  NamedTensors weights() const;
  NamedTensors gradients() const;  // Copies, of the parameters that train.

  Trace train(const MicroBatch& batch) const;
  Tensors evaluate(MicroBatch batch) const;  // Each layer's output; the last is the loss.

  std::vector<LayerSpec> specs;
  std::map<std::string, Parameter> parameters;
  std::vector<std::unique_ptr<Layer>> layers;
  std::function<void()> before_weight_pass = [] {};
  ProcessGroup tensor_group;
};

}  // namespace baton::testing
