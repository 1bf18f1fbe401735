#pragma once

#include <memory>

#include "checkpointing/stored_model.h"

namespace baton {

// Gives each tensor the number of rows that it has in `shapes`, as a larger vocabulary needs. Each new row is
// the mean of the old ones, so a new token starts with an average logit and leaves the model's predictions
// almost as they were (Hewitt, 2021).
std::unique_ptr<TensorSource> grow_rows(std::unique_ptr<TensorSource> source, const TensorShapes& shapes);

}  // namespace baton
