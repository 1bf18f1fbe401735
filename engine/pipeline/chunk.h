#pragma once

#include <map>
#include <memory>
#include <vector>

#include "engine/optim/gradient_reducer.h"
#include "engine/pipeline/cached_activations.h"

namespace baton {

// What the layers on this rank measured of one micro-batch.
struct MicroBatchMetrics {
  at::Tensor result;                     // The last layer's loss, or when generating its logits.
  std::map<int, at::Tensor> statistics;  // By layer.
};

// What the passes need beside their micro-batches. Evaluation needs none of it.
struct PassContext {
  GradientReducer* gradients = nullptr;
  CachedActivations* cached = nullptr;
  std::vector<DecodeState>* decoding = nullptr;  // One entry for each layer of the model.

  int first_layer(int slot) const { return cached != nullptr ? cached->first_layer(slot) : 0; }
};

// A run of consecutive layers on this rank, which Megatron calls a model chunk, and what they hold for the
// micro-batches in flight.
//
// Activation checkpointing (Chen et al., 2016) happens here. A recomputed segment keeps only its input in the
// forward pass, and runs forward again just before its backward pass.
class Chunk {
 public:
  // One layer's part in a task.
  struct Visit {
    enum class Kind : uint8_t {
      Forward,           // Keeps what the layer saves.
      ForwardNoSave,     // Keeps nothing.
      ForwardSaveInput,  // Keeps only the input, from which a segment is recomputed.
      Recompute,         // From that input, or from the layer before.
      Backward,          // Either half, or both, as the task says.
    };
    Kind kind;
    int layer;
  };

  // `before_layer` is told of each visit as it starts.
  using Observer = std::function<void(const Task& task, const Visit& visit)>;

  Chunk(int index, const Placement& placement, const Weights& weights, const PeerGroups& peers,
        at::TensorOptions compute, Observer before_layer);

  // The same on every replica, whatever it has in the task's slot.
  std::vector<Visit> visits(const Task& task, const PassContext& context) const;

  // Takes the task's input and gives its output: activations, a gradient, or nothing. Without a batch it only
  // takes its part in the replicas' collectives.
  Payload run(const Task& task, Payload input, const MicroBatch* batch, const PassContext& context,
              MicroBatchMetrics& metrics);

 private:
  using Place = std::pair<int, int>;  // A slot and a layer.

  const Layer& layer(int index) const { return *layers_[index - range_.begin]; }
  Payload run_forward(const Visit& visit, int slot, Payload x, MicroBatch batch, const PassContext& context);
  Payload run_backward(const Task& task, int index, Payload gradient, const MicroBatch& batch,
                       MicroBatchMetrics& metrics);
  void require_shape(int producer, const Payload& payload, const MicroBatch& batch, const char* what) const;

  std::span<const LayerSpec> specs_;
  const Plan& plan_;
  LayerRange range_;
  std::span<const Segment> segments_;
  int first_unfrozen_;
  at::TensorOptions compute_;
  Observer before_layer_;
  std::vector<std::unique_ptr<Layer>> layers_;
  std::map<Place, Tensors> stash_;  // What a layer saved, and later what it left pending.
  std::map<Place, Payload> segment_inputs_;
};

// Of a layer's output for a micro-batch, and of that output's gradient; empty where its spec does not say.
std::vector<int64_t> boundary_shape(const LayerSpec& producer, const MicroBatch& batch);

// What the last layer gave, in fp64. Throws unless it is one number.
at::Tensor as_loss(const at::Tensor& loss);

}  // namespace baton
