#include "engine/engine.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "engine/comm/failure.h"
#include "engine/measure.h"
#include "engine/optim/loss_scale.h"
#include "engine/optim/reshard.h"
#include "layers/kernels/tensor_pool.h"

namespace baton {
namespace {

// A slot outside the step's micro-batches is empty, or holds a filler that only serves its expert peers.
bool is_real(const Batch& batch, int64_t slot, const Model& model) {
  return batch.slots[slot] && model.plan().rounds.micro_batch(slot, model.mesh().replica());
}

void weigh(Batch& batch, const Model& model, const Divisors& divisors) {
  for (int64_t slot = 0; slot < std::ssize(batch.slots); ++slot) {
    if (!batch.slots[slot]) continue;
    const double scale = is_real(batch, slot, model) ? divisors.loss_scale : 0;
    batch.slots[slot]->loss_weight = scale / divisors.tokens;
    batch.slots[slot]->auxiliary_weight = scale / divisors.micro_batches;
  }
}

}  // namespace

Engine::Engine(const Config& config, Hardware hardware, Placement placement, const Communicator& world,
               int64_t run_length)
    : config_(config),
      run_length_(run_length),
      model_(std::make_unique<Model>(config, std::move(hardware), std::move(placement), world,
                                     &config.optimizer)) {
  adopt({});
}

void Engine::adopt(const RunState& state) {
  state_ = state;
  if (config_.precision == Precision::Fp16) {
    start_loss_scale(config_.loss_scale, state_);
  } else {
    state_.loss_scale = 0;
  }
}

void Engine::resume(const TensorSource& source, const RunState& state) {
  model_->load(source);
  model_->mesh().activity().begin("loading the optimizer's state");
  together(model_->mesh().world, [&] {
    const Weights& weights = model_->weights();
    for (const FlatParameter& flat : weights.flat()) {
      for (int p = 0; p < std::ssize(flat.state); ++p) {
        for (size_t i = 0; i < flat.state[p].size(); ++i)
          weights.fill(flat, p, flat.state[p][i], read_from(source, state_prefix(flat.groups[p].state[i])));
      }
    }
  });
  adopt(state);
}

void Engine::rearrange(Placement placement) {
  const Communicator world = model_->mesh().world;
  world.activity().begin("moving the model to its new layout");
  gradients_.reset();
  optimizer_.reset();
  auto next =
      std::make_unique<Model>(config_, model_->hardware(), std::move(placement), world, &config_.optimizer);
  reshard(model_->placement(), model_->weights(), next->placement(), next->weights(), world);
  model_ = std::move(next);
  tensor_pool::trim();  // Of sizes that this rank may never need again.
  adopt(state_);
}

void Engine::set_freezing(int64_t frozen_blocks, std::vector<double> block_gradient_norms) {
  state_.frozen_blocks = frozen_blocks;
  state_.block_gradient_norms = std::move(block_gradient_norms);
}

StepResult Engine::train_batch(Batch batch, const std::function<void()>& before_update) {
  const DeviceMesh& mesh = model_->mesh();
  Activity& activity = mesh.activity();
  activity.set_step(state_.step + 1);
  activity.begin("counting the batch's tokens");
  std::array<double, 2> counts{static_cast<double>(batch.counted_tokens), 0};
  for (int64_t slot = 0; slot < std::ssize(batch.slots); ++slot)
    counts[1] += is_real(batch, slot, *model_) ? 1 : 0;
  mesh.data.all_reduce(counts);
  const Divisors divisors{std::max(1.0, counts[0]), std::max(1.0, counts[1]), loss_scale()};
  weigh(batch, *model_, divisors);

  if (!gradients_) gradients_.emplace(model_->weights(), model_->plan(), mesh, model_->hardware().device);
  const auto metrics = model_->pipeline().train(std::move(batch.slots), *gradients_, batch.cached);
  Tensors gradients;
  StepResult result;
  {
    const auto span = activity.trace().span(Phase::Gradients);
    gradients = gradients_->finish();
    result = measure_step(*model_, metrics, gradients, divisors);
  }

  // This takes a message from every rank, so it is done only after steps 1, 2, 4, 8 and so on.
  if (std::has_single_bit(++steps_taken_)) model_->hardware().report_slow_paths(mesh.world);

  const Rates rates = rates_at(config_.scheduler, config_.optimizer, state_.updates + 1, run_length_);
  result.counted_tokens = static_cast<int64_t>(counts[0]);
  result.lr = rates.lr;
  result.loss_scale = state_.loss_scale;
  result.skipped = !std::isfinite(result.loss) || !std::isfinite(result.grad_norm);
  ++state_.step;
  state_.samples_consumed += batch.samples > 0 ? batch.samples : config_.batch.global;
  if (result.skipped) {
    model_->weights().restore_buffers();
    const bool explained = state_.loss_scale > 0 && count_overflow(config_.loss_scale, state_);
    if (!explained) ++state_.skipped_in_a_row;
    return result;
  }

  if (before_update) {
    const auto span = activity.trace().span(Phase::Checkpoint);
    before_update();
  }
  update(gradients, result.grad_norm, rates);
  return result;
}

void Engine::update(const Tensors& gradients, double norm, const Rates& rates) {
  Activity& activity = model_->mesh().activity();
  activity.begin("updating the weights");
  const auto span = activity.trace().span(Phase::Optimizer);
  const double limit = config_.gradient_clipping;
  const double clip = limit > 0 ? std::min(1.0, limit / (norm + 1e-6)) : 1;
  if (!optimizer_) optimizer_.emplace(model_->weights(), model_->mesh(), model_->hardware());
  optimizer_->step({++state_.updates, rates, clip / loss_scale(), config_.gradient_clipping_value},
                   gradients);
  state_.skipped_in_a_row = 0;
  if (state_.loss_scale > 0) count_clean_step(config_.loss_scale, state_);
}

}  // namespace baton
