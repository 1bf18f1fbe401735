#pragma once

#include <baton/config.h>
#include <baton/loss.h>

namespace baton {

// The items of some rows that count towards `loss`.
int64_t count_items(const Loss& loss, const Payload& inputs, const Payload& targets);

// Is offered the output of each micro-batch. If it returns true, no loss is wanted.
using OutputTaker = std::function<bool(const Payload& output, const MicroBatch& batch)>;

// The last layer with the loss behind it, as one unit: a partition counts only the program's own layers.
LayerSpec with_loss(LayerSpec last, Loss loss, const Config& config, OutputTaker take_output = {});

}  // namespace baton
