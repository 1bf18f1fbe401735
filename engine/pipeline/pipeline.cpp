#include "engine/pipeline/pipeline.h"

#include "engine/device/copies.h"
#include "layers/kernels/sequences.h"

namespace baton {
namespace {

Phase traced_phase(Pass pass) {
  if (pass == Pass::Forward) return Phase::Forward;
  if (pass == Pass::Backward) return Phase::Backward;
  return pass == Pass::BackwardInput ? Phase::BackwardInput : Phase::BackwardWeight;
}

bool reads_weights(const Task& task) { return task.pass != Pass::BackwardWeight; }

// From pinned memory the copy is queued like a kernel, and the host goes on.
void upload(at::Tensor& tensor, at::Device device) {
  if (!tensor.defined() || tensor.device() == device) return;
  if (tensor.is_cpu()) tensor = staging_buffer(tensor.sizes(), tensor.scalar_type(), device).copy_(tensor);
  tensor = tensor.to(device, tensor.scalar_type(), /*non_blocking=*/!device.is_cpu());
}

void upload(MicroBatch& batch, at::Device device) {
  for (at::Tensor& tensor : batch.inputs.tensors) upload(tensor, device);
  for (at::Tensor& tensor : batch.targets.tensors) upload(tensor, device);
  if (!batch.document_starts.defined() || batch.document_starts.device() == device) return;
  const PackedSequences sequences = packed_sequences(batch.document_starts);
  batch.cu_seqlens = sequences.cu_seqlens;
  batch.max_seqlen = sequences.max_seqlen;
  upload(batch.cu_seqlens, device);
  upload(batch.document_starts, device);
}

}  // namespace

Pipeline::Pipeline(const Placement& placement, const Grid& grid, Weights& weights, at::TensorOptions compute)
    : specs_(placement.specs),
      plan_(placement.plan),
      first_live_(placement.first_live_layer()),
      grid_(grid),
      device_(compute.device()),
      weights_(weights, grid),
      courier_(grid, compute) {
  for (const int chunk : plan_.chunks_of(grid.stage())) {
    chunks_.try_emplace(chunk, chunk, placement, weights, grid.peers(), compute,
                        std::bind_front(&Pipeline::before_layer, this));
  }
}

std::vector<Readings> Pipeline::train(Slots slots, Gradients& gradients, Shortcut* shortcut) {
  return run(plan_.programs[grid_.stage()], std::move(slots),
             {.gradients = &gradients, .shortcut = shortcut});
}

std::vector<Readings> Pipeline::run_forward(Slots slots, const Purpose& purpose) {
  const auto programs = evaluation_programs(plan_.schedule.rank_of_chunk, static_cast<int>(slots.size()));
  return run(programs[grid_.stage()], std::move(slots), purpose);
}

std::vector<Readings> Pipeline::run(const Program& program, Slots slots, const Purpose& purpose) {
  for (std::optional<MicroBatch>& batch : slots) {
    if (batch) upload(*batch, device_);
  }
  for (const auto& [kind, task, peer] : program) {
    if (!plan_.shards_weights || kind != Instruction::Kind::Compute || !reads_weights(task)) continue;
    for (const Chunk::Visit& visit : chunks_.at(task.chunk).visits(task, purpose))
      weights_.expect(visit.layer);
  }

  std::vector<Readings> readings(slots.size());
  for (const auto& [kind, task, peer] : program) {
    const std::optional<MicroBatch>& batch = slots[task.micro_batch];
    if (kind == Instruction::Kind::Compute) {
      compute(task, batch ? &*batch : nullptr, purpose, readings[task.micro_batch]);
    } else if (batch && is_fed(task, purpose)) {
      const auto transfer = kind == Instruction::Kind::Send ? &Courier::send : &Courier::receive;
      (courier_.*transfer)(task, peer, shape_for(task, *batch, purpose));
    }
  }
  weights_.leave();
  courier_.flush();
  return readings;
}

void Pipeline::before_layer(const Task& task, const Chunk::Visit& visit) {
  courier_.poll();
  if (reads_weights(task)) weights_.enter(visit.layer);
  weights_.poll();
  grid_.activity().begin(fmt::format("computing the {} pass of {} for micro-batch {}",
                                     visit.kind == Chunk::Visit::Kind::Backward ? "backward" : "forward",
                                     specs_[visit.layer].name, task.micro_batch));
}

void Pipeline::compute(const Task& task, const MicroBatch* batch, const Purpose& purpose,
                       Readings& readings) {
  const bool forward = task.pass == Pass::Forward;
  Payload payload;
  if (batch != nullptr && is_fed(task, purpose)) {
    payload = courier_.collect(task);
  } else if (batch != nullptr && forward && task.chunk == 0 && purpose.first_layer(task.micro_batch) == 0) {
    payload = batch->inputs;
  }

  const auto span = grid_.activity().trace().span(traced_phase(task.pass), task.chunk, task.micro_batch);
  payload = chunks_.at(task.chunk).run(task, std::move(payload), batch, purpose, readings);
  if (batch == nullptr || task.pass == Pass::BackwardWeight) return;

  const Task next{forward ? Pass::Forward : Pass::Backward, task.chunk + (forward ? 1 : -1),
                  task.micro_batch};
  if (next.chunk > last_chunk()) {
    if (purpose.gradients == nullptr)
      readings.result = purpose.decoding != nullptr ? payload.tensor() : as_loss(payload.tensor());
  } else if (next.chunk >= 0 && is_fed(next, purpose)) {
    courier_.deposit(next, std::move(payload));
  }
}

// Whether a task takes its input from another. Activations skip what a shortcut does, and gradients stop at
// the frozen layers.
bool Pipeline::is_fed(const Task& consumer, const Purpose& purpose) const {
  const LayerRange& layers = plan_.chunks[consumer.chunk];
  if (consumer.pass == Pass::Forward) return layers.begin > purpose.first_layer(consumer.micro_batch);
  return gives_input_gradient(consumer.pass) && consumer.chunk < last_chunk() && layers.end > first_live_;
}

Courier::Shape Pipeline::shape_for(const Task& consumer, const MicroBatch& batch,
                                   const Purpose& purpose) const {
  if (purpose.decoding != nullptr) return {};  // It passes fewer positions than a sample has.
  const LayerRange& layers = plan_.chunks[consumer.chunk];
  return boundary_shape(specs_[(consumer.pass == Pass::Forward ? layers.begin : layers.end) - 1], batch);
}

}  // namespace baton
