#include "engine/model.h"

#include <fmt/ranges.h>

#include "engine/comm/failure.h"
#include "engine/device/readback.h"
#include "layers/random.h"

namespace baton {

Model::Model(const Config& config, Hardware hardware, Placement placement, const Communicator& world,
             size_t optimizer_slots)
    : hardware_(std::move(hardware)),
      placement_(std::move(placement)),
      grid_(world, placement_, hardware_),
      weights_(placement_, grid_, hardware_.device, config.precision, optimizer_slots),
      pipeline_(placement_, grid_, weights_,
                at::TensorOptions(hardware_.device).dtype(compute_dtype(config.precision))) {}

void Model::initialize(uint64_t seed) {
  grid_.activity().begin("drawing the initial weights");
  assign(std::bind_front(&RngTracker::initialize, RngTracker(seed)));
}

void Model::load(const TensorSource& source) {
  grid_.activity().begin("loading the weights");
  assign(read_from(source));
}

void Model::assign(const ValueSource& source) {
  for (Weights::Held& held : weights_.held()) weights_.allocate(held);
  together(grid_.world, [&] {
    for (const Weights::Held& held : weights_.held()) weights_.fill(held, held.master, source);
  });
  weights_.adopt_masters();
}

std::vector<double> Model::evaluate(Slots slots, Shortcut* shortcut) {
  for (std::optional<MicroBatch>& batch : slots) {
    if (batch) batch->training = false;
  }
  const std::vector<Readings> readings = pipeline_.run_forward(std::move(slots), {.shortcut = shortcut});
  std::vector<double> losses(readings.size());
  Readback readback;
  for (size_t slot = 0; slot < readings.size(); ++slot) {
    if (speaks_for_replica() && readings[slot].result.defined())
      readback.add(readings[slot].result, {&losses[slot], 1});
  }
  readback.complete(grid_.activity());
  return losses;
}

// Every replica generates the same text, as each may hold weights or experts that the others need.
std::vector<float> Model::decode(const at::Tensor& tokens, std::vector<DecodeState>& states) {
  states.resize(specs().size());
  const at::Tensor result =
      pipeline_.run_forward({MicroBatch{.inputs = tokens, .training = false}}, {.decoding = &states})
          .front()
          .result;

  const int speaker = plan().rank_at({.stage = plan().schedule.rank_of_chunk.back()});
  std::vector<float> logits(grid_.world.max(result.defined() ? result.numel() : 0));
  if (grid_.world.rank() == speaker) {
    const at::Tensor host = result.cpu().contiguous();
    std::copy_n(host.const_data_ptr<float>(), logits.size(), logits.begin());
  }
  grid_.world.broadcast(std::as_writable_bytes(std::span(logits)), speaker);
  return logits;
}

ValueSource read_from(const TensorSource& source, const std::string& prefix) {
  return [&source, prefix](const ParameterSpec& parameter, int64_t offset, std::span<float> values) {
    const std::string name = prefix + parameter.name;
    const auto stored = source.shapes().find(name);
    if (stored == source.shapes().end() || stored->second != parameter.shape) {
      throw InputError(
          "the stored model has no tensor {} of shape {}. Check that the config describes that model.", name,
          parameter.shape);
    }
    source.read(name, offset, values);
  };
}

}  // namespace baton
