#include "engine/pipeline/pipeline.h"

namespace baton {
namespace {

std::string contents_for(const Task& consumer) {
  return fmt::format("the {} of micro-batch {} for chunk {}",
                     consumer.pass == Pass::Forward ? "activations" : "gradient", consumer.micro_batch,
                     consumer.chunk);
}

std::vector<double> to_numbers(const Tensors& losses) {
  std::vector<double> numbers(losses.size());
  for (size_t slot = 0; slot < losses.size(); ++slot) {
    if (losses[slot].defined()) numbers[slot] = losses[slot].item<double>();
  }
  return numbers;
}

}  // namespace

Pipeline::Pipeline(std::span<const LayerSpec> specs, const Plan& plan, const Grid& grid,
                   const Weights& weights, Precision precision)
    : specs_(specs), plan_(plan), grid_(grid), dtype_(compute_dtype(precision)) {
  const auto before_layer = [this](const LayerSpec& layer, const char* pass, int slot) {
    poll();
    grid_.activity().begin(
        fmt::format("computing the {} pass of {} for micro-batch {}", pass, layer.name, slot));
  };
  for (int chunk = 0; chunk <= last_chunk(); ++chunk) {
    if (plan.schedule.rank_of_chunk[chunk] != grid.stage()) continue;
    chunks_.try_emplace(chunk, chunk, specs, plan, weights, before_layer);
  }
}

std::vector<double> Pipeline::train(const Slots& slots, Gradients& gradients) {
  return to_numbers(run(plan_.programs[grid_.stage()], slots, {.gradients = &gradients}));
}

std::vector<double> Pipeline::evaluate(const Slots& slots) { return to_numbers(run_forward_only(slots, {})); }

std::vector<float> Pipeline::decode(const at::Tensor& tokens, std::vector<DecodeState>& states) {
  states.resize(specs_.size());
  const at::Tensor result = run_forward_only({MicroBatch{.inputs = tokens}}, {.decode_states = &states})[0];

  std::vector<float> logits(grid_.pipeline.max(result.defined() ? result.numel() : 0));
  if (result.defined()) std::copy_n(result.cpu().const_data_ptr<float>(), logits.size(), logits.begin());
  grid_.pipeline.broadcast(std::as_writable_bytes(std::span(logits)), plan_.schedule.rank_of_chunk.back());
  return logits;
}

Tensors Pipeline::run_forward_only(const Slots& slots, Mode mode) {
  const auto programs = evaluation_programs(plan_.schedule.rank_of_chunk, static_cast<int>(slots.size()));
  return run(programs[grid_.stage()], slots, mode);
}

Tensors Pipeline::run(const Program& program, const Slots& slots, Mode mode) {
  Tensors results(slots.size());
  for (const auto& [kind, task, peer] : program) {
    const std::optional<MicroBatch>& batch = slots[task.micro_batch];
    if (!batch) {
      const bool backward = kind == Instruction::Kind::Compute && task.pass != Pass::Forward;
      if (backward) chunks_.at(task.chunk).pass_over(task, *mode.gradients);
    } else if (kind == Instruction::Kind::Send) {
      send(task, peer);
    } else if (kind == Instruction::Kind::Receive) {
      receive(task, peer, batch->inputs.tensor());
    } else if (at::Tensor result = compute(task, *batch, mode); result.defined()) {
      results[task.micro_batch] = std::move(result);
    }
  }
  for (; !sends_.empty(); sends_.pop_front()) sends_.front()->wait();
  return results;
}

// Addresses the task's output to its consumer. Returns what the last layer gives, which has none.
at::Tensor Pipeline::compute(const Task& task, const MicroBatch& batch, Mode mode) {
  Chunk& chunk = chunks_.at(task.chunk);
  const int slot = task.micro_batch;
  if (task.pass == Pass::Forward) {
    at::Tensor x = task.chunk == 0 ? batch.inputs.tensor() : collect(task);
    x = mode.decode_states != nullptr ? chunk.decode(std::move(x), *mode.decode_states)
                                      : chunk.forward(slot, std::move(x), batch);
    if (task.chunk == last_chunk()) return x;
    parcels_[address_of({Pass::Forward, task.chunk + 1, slot})].tensor = std::move(x);
    return {};
  }
  const bool has_input = gives_input_gradient(task.pass) && task.chunk != last_chunk();
  Layer::Backward result =
      chunk.backward(task, has_input ? collect(task) : at::Tensor(), batch, *mode.gradients);
  if (result.input_gradient.tensor().defined()) {
    parcels_[address_of({Pass::Backward, task.chunk - 1, slot})].tensor = result.input_gradient.tensor();
  }
  return result.loss;
}

void Pipeline::send(const Task& consumer, int peer) {
  for (; sends_.size() >= kSendsInFlight; sends_.pop_front()) sends_.front()->wait();
  sends_.push_back(grid_.to_stages->start(contents_for(consumer), {{peer, collect(consumer)}}, {}));
}

void Pipeline::receive(const Task& consumer, int peer, const at::Tensor& tokens) {
  const LayerRange& layers = plan_.chunks[consumer.chunk];
  const int producer = (consumer.pass == Pass::Forward ? layers.begin : layers.end) - 1;
  std::vector<int64_t> shape = specs_[producer].output_shape;
  shape[0] = tokens.size(1);  // Generation passes fewer positions than a sample has.
  shape.insert(shape.begin(), tokens.size(0));

  Parcel& parcel = parcels_[address_of(consumer)];
  parcel.tensor = tokens.new_empty(shape, tokens.options().dtype(dtype_));
  parcel.arrival = grid_.to_stages->start(contents_for(consumer), {}, {{peer, parcel.tensor}});
}

at::Tensor Pipeline::collect(const Task& consumer) {
  Parcel parcel = std::move(parcels_.extract(address_of(consumer)).mapped());
  if (parcel.arrival) parcel.arrival->wait();
  return std::move(parcel.tensor);
}

// MPI moves a large message only while both sides are calling it.
void Pipeline::poll() {
  while (!sends_.empty() && sends_.front()->done()) sends_.pop_front();
  for (const auto& [address, parcel] : parcels_) {
    if (parcel.arrival && !parcel.arrival->done()) break;
  }
}

}  // namespace baton
