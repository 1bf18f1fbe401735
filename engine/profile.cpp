#include "engine/profile.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <limits>

#include "engine/comm/failure.h"
#include "engine/monitor/stopwatch.h"
#include "engine/optim/weights.h"
#include "layers/random.h"

namespace baton {
namespace {

double total(const LayerCost& cost) { return cost.forward + cost.backward_input + cost.backward_weight; }

bool same_kind(const LayerSpec& a, const LayerSpec& b) {
  return total(a.cost) == total(b.cost) &&
         std::ranges::equal(a.parameters, b.parameters, {}, &ParameterSpec::shape, &ParameterSpec::shape);
}

at::Tensor draw(const ParameterSpec& spec, const Config& config) {
  const at::Tensor values = at::empty(spec.shape, at::kFloat);
  RngTracker(config.seed)
      .initialize(spec, 0, {values.mutable_data_ptr<float>(), static_cast<size_t>(values.numel())});
  return values.to(compute_dtype(config.precision));
}

at::Tensor draw_output(const LayerSpec& layer, const Config& config) {
  ParameterSpec output{layer.name, layer.output_shape, {Initializer::Kind::Normal, 1}};
  output.shape.insert(output.shape.begin(), config.batch.micro);
  return draw(output, config);
}

LayerCost time_layer(const std::vector<LayerSpec>& specs, size_t index, const Config& config) {
  const LayerSpec& spec = specs[index];
  std::vector<Parameter> parameters(spec.parameters.size());
  std::vector<const Parameter*> addresses(parameters.size());
  for (size_t i = 0; i < parameters.size(); ++i) {
    parameters[i] = {draw(spec.parameters[i], config),
                     at::empty(spec.parameters[i].shape, at::kFloat).zero_()};
    addresses[i] = &parameters[i];
  }
  const auto layer = spec.build(addresses, {});
  const at::Tensor tokens = at::empty({config.batch.micro, config.model.seq_length}, at::kLong).zero_();
  const MicroBatch batch{.inputs = tokens, .targets = tokens};
  const at::Tensor input = index == 0 ? tokens : draw_output(specs[index - 1], config);
  const at::Tensor gradient = index + 1 == specs.size() ? at::Tensor() : draw_output(spec, config);

  constexpr double kUnknown = std::numeric_limits<double>::infinity();
  LayerCost best{kUnknown, kUnknown, kUnknown};
  const Stopwatch whole;
  for (int trial = 0; trial < 3 || (trial < 50 && whole.seconds() < 0.2); ++trial) {
    Stopwatch pass;
    Tensors saved = layer->forward(input, batch).saved;
    best.forward = std::min(best.forward, pass.lap());
    Tensors pending = layer->backward_input(gradient, std::move(saved), batch).pending;
    best.backward_input = std::min(best.backward_input, pass.lap());
    layer->backward_weight(std::move(pending), batch);
    best.backward_weight = std::min(best.backward_weight, pass.lap());
  }
  return best;
}

}  // namespace

void profile_costs(std::vector<LayerSpec>& specs, const Config& config, const Communicator& world) {
  std::vector<LayerCost> times(specs.size());
  together(world, [&] {
    for (size_t i = 0; world.is_first() && i < specs.size(); ++i) {
      world.activity().begin("timing " + specs[i].name);
      const size_t twin =
          std::ranges::find_if(specs, std::bind_front(same_kind, std::cref(specs[i]))) - specs.begin();
      times[i] = twin < i ? times[twin] : time_layer(specs, i, config);
    }
  });
  world.broadcast(std::as_writable_bytes(std::span(times)), 0);

  double work = 0;
  double seconds = 0;
  for (size_t i = 0; i < specs.size(); ++i) {
    work += total(specs[i].cost);
    seconds += total(times[i]);
  }
  const double rate = work / seconds;
  for (size_t i = 0; i < specs.size(); ++i) {
    specs[i].cost = {times[i].forward * rate, times[i].backward_input * rate,
                     times[i].backward_weight * rate};
  }
}

}  // namespace baton
