#include "engine/engine.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "engine/auditor.h"
#include "engine/comm/failure.h"
#include "engine/measure.h"
#include "engine/optim/loss_scale.h"
#include "engine/optim/reshard.h"
#include "engine/spikes.h"
#include "layers/kernels/tensor_pool.h"

namespace baton {
namespace {

// A slot outside the step's micro-batches is empty, or holds a filler that only serves its expert peers.
bool is_real(const Batch& batch, int64_t slot, const Model& model) {
  return batch.slots[slot] && model.plan().rounds.micro_batch(slot, model.mesh().replica());
}

void weigh(Batch& batch, const Model& model, const Divisors& divisors) {
  const auto weigh_slot = [&](std::optional<MicroBatch>& micro, int64_t slot, int replica) {
    if (!micro) return;
    const double scale = model.plan().rounds.micro_batch(slot, replica) ? divisors.loss_scale : 0;
    micro->loss_weight = scale / divisors.tokens;
    micro->auxiliary_weight = scale / divisors.micro_batches;
  };
  for (int64_t slot = 0; slot < std::ssize(batch.slots); ++slot)
    weigh_slot(batch.slots[slot], slot, model.mesh().replica());
  weigh_slot(batch.audited, 0, audited_replica(model));
}

bool is_finite(const StepResult& result) {
  return std::isfinite(result.loss) && std::isfinite(result.grad_norm);
}

}  // namespace

Engine::Engine(const Config& config, Hardware hardware, Placement placement, const Communicator& world,
               int64_t run_length)
    : config_(config),
      run_length_(run_length),
      auditor_(config.audit_interval > 0 ? std::make_unique<Auditor>(hardware, config.precision) : nullptr),
      model_(make_model(std::move(hardware), std::move(placement), world)) {
  adopt({});
}

Engine::~Engine() = default;

std::unique_ptr<Model> Engine::make_model(Hardware hardware, Placement placement,
                                          const Communicator& world) const {
  if (auditor_) placement = auditor_->watched(std::move(placement));
  return std::make_unique<Model>(config_, std::move(hardware), std::move(placement), world,
                                 &config_.optimizer);
}

void Engine::adopt(const RunState& state) {
  state_ = state;
  fit_spike_window(config_.skip_spikes, state_);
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
  audit();  // Moving takes one copy of each weight, and would hide that the copies differ.
  const Communicator world = model_->mesh().world;
  world.activity().begin("moving the model to its new layout");
  gradients_.reset();
  optimizer_.reset();
  std::unique_ptr<Model> next = make_model(model_->hardware(), std::move(placement), world);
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
  if (!mesh.sequence.is_first()) counts = {};  // The ranks of a sequence-parallel group share one batch.
  mesh.data.all_reduce(counts);
  const Divisors divisors{std::max(1.0, counts[0]), std::max(1.0, counts[1]), loss_scale()};
  weigh(batch, *model_, divisors);

  if (!gradients_) gradients_.emplace(model_->weights(), model_->plan(), mesh, model_->hardware().device);
  const bool audits = auditor_ && (state_.step + 1) % config_.audit_interval == 0;
  audited_batch_ = std::move(batch.audited);
  if (audits) {
    auditor_->run_extra_pass(*model_, *gradients_, audited_batch_);
    auditor_->watch_step(*model_, audited_batch_);
  }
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
  const bool has_tokens = result.counted_tokens > 0;  // Otherwise its loss of 0 says nothing about the level.
  result.skipped =
      !is_finite(result) || find_spike(config_.skip_spikes, state_, result.loss, result.grad_norm);
  ++state_.step;
  state_.samples_consumed += batch.samples > 0 ? batch.samples : config_.batch.global;
  if (result.skipped) {
    skip(result);
  } else {
    if (before_update) {
      const auto span = activity.trace().span(Phase::Checkpoint);
      before_update();
    }
    update(gradients, result.grad_norm, rates);
    if (has_tokens) add_to_spike_window(config_.skip_spikes, state_, result.loss, result.grad_norm);
  }

  if (audits) auditor_->conclude(*model_, state_.step);
  is_audited_ = audits;
  return result;
}

void Engine::audit() {
  if (auditor_) auditor_->require_no_fault();
  if (!auditor_ || is_audited_) return;
  // Where no other replica repeats the work, this one does it twice.
  const Plan& plan = model_->plan();
  const int passes = plan.replicas > plan.coupled_replicas() ? 1 : 2;
  for (int pass = 0; pass < passes; ++pass) auditor_->run_extra_pass(*model_, *gradients_, audited_batch_);
  auditor_->conclude(*model_, state_.step);
  is_audited_ = true;
}

// A spike is no overflow, so it leaves the loss scale alone.
void Engine::skip(const StepResult& result) {
  model_->weights().restore_buffers();
  if (is_finite(result)) {
    ++state_.spikes_in_a_row;
  } else if (state_.loss_scale == 0 || !count_overflow(config_.loss_scale, state_)) {
    ++state_.skipped_in_a_row;
  }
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
  state_.spikes_in_a_row = 0;
  if (state_.loss_scale > 0) count_clean_step(config_.loss_scale, state_);
}

}  // namespace baton
