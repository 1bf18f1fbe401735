#pragma once

#include <baton/config.h>
#include <baton/loss.h>

namespace baton {

// How many items in these rows of a batch count towards `loss`.
int64_t count_items(const Loss& loss, const Payload& inputs, const Payload& targets);

// Is called with the output of each micro-batch in evaluation. If it returns true, the loss is not computed.
using OutputTaker = std::function<bool(const Payload& output, const MicroBatch& batch)>;

// Joins the last layer and the loss into one unit, so that a partition counts only the program's own layers.
LayerSpec with_loss(LayerSpec last, Loss loss, const Config& config, OutputTaker take_output = {});

}  // namespace baton
