#include "engine/pipeline/chunk.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>
#include <utility>

namespace baton {
namespace {

template <typename Map>
auto take_from(Map& map, const typename Map::key_type& key) {
  return std::move(map.extract(key).mapped());
}

}  // namespace

Chunk::Chunk(int index, const Placement& placement, const Weights& weights, const PeerGroups& peers,
             at::TensorOptions compute, Observer before_layer)
    : specs_(placement.specs),
      plan_(placement.plan),
      range_(plan_.chunks[index]),
      segments_(plan_.segments[index]),
      first_unfrozen_(placement.first_unfrozen_layer()),
      compute_(compute),
      before_layer_(std::move(before_layer)) {
  for (int i = range_.begin; i < range_.end; ++i)
    layers_.push_back(specs_[i].build(weights.parameters_of(i, specs_[i]), peers));
}

std::vector<Chunk::Visit> Chunk::visits(const Task& task, const PassContext& context) const {
  using enum Visit::Kind;
  const auto recomputes = [&](const Segment& segment) {
    return segment.recomputable && plan_.recomputes(task.micro_batch);
  };
  const auto first_unfrozen = [&](const Segment& segment) {
    return std::max(segment.layers.begin, first_unfrozen_);
  };

  std::vector<Visit> result;
  if (task.pass == Pass::Forward) {
    for (const Segment& segment : segments_) {
      for (int i = segment.layers.begin; i < segment.layers.end; ++i) {
        if (context.gradients == nullptr || i < first_unfrozen_) {
          result.push_back({ForwardNoSave, i});
        } else if (recomputes(segment)) {
          result.push_back({i == first_unfrozen(segment) ? ForwardSaveInput : ForwardNoSave, i});
        } else {
          result.push_back({Forward, i});
        }
      }
    }
    return result;
  }
  for (const Segment& segment : segments_ | std::views::reverse) {
    if (gives_input_gradient(task.pass) && recomputes(segment)) {
      for (int i = first_unfrozen(segment); i < segment.layers.end; ++i) result.push_back({Recompute, i});
    }
    for (int i = segment.layers.end - 1; i >= first_unfrozen(segment); --i) result.push_back({Backward, i});
  }
  return result;
}

Payload Chunk::run(const Task& task, Payload input, const MicroBatch* batch, const PassContext& context,
                   MicroBatchMetrics& metrics) {
  const int slot = task.micro_batch;
  Payload recomputed;
  for (const Visit& visit : visits(task, context)) {
    before_layer_(task, visit);
    const int i = visit.layer;
    if (visit.kind == Visit::Kind::Backward) {
      recomputed = {};
      const bool adds =
          specs_[i].fused_backward ? gives_input_gradient(task.pass) : gives_weight_gradient(task.pass);
      if (adds && batch != nullptr) context.gradients->before_backward_weight(i);
      if (batch != nullptr) input = run_backward(task, i, std::move(input), *batch, metrics);
      if (adds) context.gradients->after_backward_weight(i, slot);
    } else if (batch != nullptr && i >= context.first_layer(slot)) {
      Payload& x = visit.kind == Visit::Kind::Recompute ? recomputed : input;
      x = run_forward(visit, slot, std::move(x), *batch, context);
    }
    if (context.gradients != nullptr) context.gradients->poll();
  }
  return input;
}

Payload Chunk::run_forward(const Visit& visit, int slot, Payload x, MicroBatch batch,
                           const PassContext& context) {
  using enum Visit::Kind;
  const auto [kind, i] = visit;
  if (context.decoding != nullptr) {
    DecodeState& state = (*context.decoding)[i];
    x = layer(i).decode(x.tensor(), state);
    state.position += batch.inputs.tensor().size(1);
    return x;
  }

  if (kind == Recompute) {
    if (segment_inputs_.contains({slot, i})) x = take_from(segment_inputs_, {slot, i});
  } else if (context.cached != nullptr && i <= first_unfrozen_) {
    x = context.cached->enter(slot, i, std::move(x));
  }
  if (kind == ForwardSaveInput) segment_inputs_[{slot, i}] = x;

  batch.training = batch.training && i >= first_unfrozen_;
  batch.recomputing = kind == Recompute;
  Layer::Forward result = layer(i).forward(x, batch);
  require_shape(i, result.output, batch, "output");
  if (kind == Forward || kind == Recompute) stash_[{slot, i}] = std::move(result.saved);
  return std::move(result.output);
}

Payload Chunk::run_backward(const Task& task, int index, Payload gradient, const MicroBatch& batch,
                            MicroBatchMetrics& metrics) {
  const Place place{task.micro_batch, index};
  if (gives_input_gradient(task.pass)) {
    Layer::Backward result = layer(index).backward_input(gradient, take_from(stash_, place), batch);
    gradient = std::move(result.input_gradient);
    if (index > first_unfrozen_) require_shape(index - 1, gradient, batch, "input's gradient");
    stash_[place] = std::move(result.pending);
    if (index + 1 == std::ssize(specs_)) metrics.result = as_loss(result.loss);
    if (result.statistics.defined()) metrics.statistics[index] = std::move(result.statistics);
  }
  if (gives_weight_gradient(task.pass)) layer(index).backward_weight(take_from(stash_, place), batch);
  return gradient;
}

// The next stage sizes its buffer from the spec, so an output of another shape must not be sent.
void Chunk::require_shape(int producer, const Payload& payload, const MicroBatch& batch,
                          const char* what) const {
  const std::vector<int64_t> shape = boundary_shape(specs_[producer], batch);
  if (shape.empty() || producer + 1 == std::ssize(specs_)) return;
  const at::Tensor tensor = payload.tensor();
  const bool one = payload.tensors.size() == 1 && tensor.defined() && payload.metadata.empty();
  if (one && tensor.sizes() == shape && tensor.dtype() == compute_.dtype() &&
      tensor.device() == compute_.device())
    return;
  throw Error(
      "the layer's {} is {}, but the output_shape of {} promises one {} tensor of shape {} on {}. Correct "
      "the layer, or leave that output_shape empty to allow any output.",
      what,
      one ? fmt::format("a {} tensor of shape {} on {}", c10::toString(tensor.scalar_type()),
                        tensor.sizes().vec(), tensor.device().str())
          : "not one tensor alone",
      specs_[producer].name, c10::toString(compute_.dtype().toScalarType()), shape, compute_.device().str());
}

std::vector<int64_t> boundary_shape(const LayerSpec& producer, const MicroBatch& batch) {
  std::vector<int64_t> shape = producer.output_shape;
  if (!shape.empty()) shape.insert(shape.begin(), batch.inputs.tensor().size(0));
  return shape;
}

at::Tensor as_loss(const at::Tensor& loss) {
  if (!loss.defined() || loss.numel() != 1)
    throw Error(
        "the last layer must give the loss as a tensor of one element: the sum over its micro-batch.");
  return loss.to(at::kDouble);
}

}  // namespace baton
