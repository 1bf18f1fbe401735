#pragma once

#include <memory>

#include "checkpointing/stored_model.h"

namespace baton {

// The tensors of `top`, and the weights of `bottom` that `top` lacks.
std::unique_ptr<TensorSource> overlay(std::shared_ptr<const TensorSource> top,
                                      std::shared_ptr<const TensorSource> bottom);

// Gives a model with tied embeddings a head of its own, which starts as a copy of the embedding.
std::shared_ptr<const TensorSource> untied(std::shared_ptr<const TensorSource> source);

}  // namespace baton
