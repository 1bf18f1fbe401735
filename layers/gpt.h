#pragma once

#include <memory>
#include <vector>

#include <baton/config.h>
#include <baton/spec.h>

namespace baton {

class Kernels;

// The units of `config.model`: the embedding, each block (as two halves where its residual is sequential),
// and the head with its loss. Costs and sizes are for the config's resolved micro-batch, precision and
// parallel sizes; the layers themselves take any peers, any batch size, and any length up to `max_positions`.
// Builds no tensor.
std::vector<LayerSpec> gpt_specs(const Config& config, const std::shared_ptr<const Kernels>& kernels);

// Operations in the forward and backward matmuls of one token, with causal attention counted as half:
// 6 x (L x (12 H^2 + H x S) + H x V) for GPT-NeoX. Of a mixture, the router and `top_k` experts count.
double operations_per_token(const ModelConfig& model);

}  // namespace baton
