#include "engine/pipeline/chunk.h"

#include <ranges>
#include <utility>

namespace baton {

Chunk::Chunk(int index, std::span<const LayerSpec> specs, const Plan& plan, const Weights& weights,
             Observer before_layer)
    : specs_(specs),
      plan_(plan),
      range_(plan.chunks[index]),
      segments_(plan.segments[index]),
      before_layer_(std::move(before_layer)) {
  for (int i = range_.begin; i < range_.end; ++i)
    layers_.push_back(specs[i].build(weights.parameters_of(i, specs[i]), {}));
}

at::Tensor Chunk::run_forward(LayerRange layers, int slot, at::Tensor x, const MicroBatch& batch, bool save) {
  for (int i = layers.begin; i < layers.end; ++i) {
    before_layer_(specs_[i], "forward", slot);
    Layer::Forward result = layer(i).forward(x, batch);
    if (save) stash(slot, i) = std::move(result.saved);
    x = result.output.tensor();
  }
  return x;
}

at::Tensor Chunk::forward(int slot, at::Tensor input, const MicroBatch& batch) {
  for (const Segment& segment : segments_) {
    const bool later = batch.training && recomputes(segment, slot);
    if (later) stash(slot, segment.layers.begin) = {input};
    input = run_forward(segment.layers, slot, std::move(input), batch, batch.training && !later);
  }
  return input;
}

bool Chunk::adds_gradients(Pass pass, int layer) const {
  return specs_[layer].fused_backward ? gives_input_gradient(pass) : gives_weight_gradient(pass);
}

Layer::Backward Chunk::backward(const Task& task, at::Tensor gradient, const MicroBatch& batch,
                                Gradients& gradients) {
  const int slot = task.micro_batch;
  const bool by_input = gives_input_gradient(task.pass);
  const bool by_weight = gives_weight_gradient(task.pass);
  at::Tensor loss;
  for (const Segment& segment : segments_ | std::views::reverse) {
    if (by_input && recomputes(segment, slot)) {
      at::Tensor input = std::move(take(slot, segment.layers.begin)[0]);
      run_forward(segment.layers, slot, std::move(input), batch, /*save=*/true);
    }
    for (int i = segment.layers.end - 1; i >= segment.layers.begin; --i) {
      const bool adds = adds_gradients(task.pass, i);
      if (adds) gradients.open(i);
      before_layer_(specs_[i], "backward", slot);
      if (by_input) {
        Layer::Backward result = layer(i).backward_input(gradient, take(slot, i), batch);
        gradient = result.input_gradient.tensor();
        stash(slot, i) = std::move(result.pending);
        if (result.loss.defined()) loss = std::move(result.loss);
      }
      if (by_weight) layer(i).backward_weight(take(slot, i), batch);
      if (adds) gradients.close(i, slot);
      gradients.poll();
    }
  }
  return {.input_gradient = std::move(gradient), .loss = std::move(loss)};
}

void Chunk::pass_over(const Task& task, Gradients& gradients) const {
  for (int i = range_.end - 1; i >= range_.begin; --i) {
    if (adds_gradients(task.pass, i)) gradients.close(i, task.micro_batch);
  }
}

at::Tensor Chunk::decode(at::Tensor input, std::vector<DecodeState>& states) const {
  const int64_t length = input.size(1);
  for (int i = range_.begin; i < range_.end; ++i) {
    before_layer_(specs_[i], "decoding", 0);
    input = layer(i).decode(input, states[i]);
    states[i].position += length;
  }
  return input;
}

}  // namespace baton
