#include "engine/optim/optimizer.h"

#include <algorithm>
#include <cmath>

#include "engine/optim/square_sums.h"

namespace baton {
namespace {

bool is_offloaded(const FlatParameter& flat) { return flat.master.device() != flat.values.device(); }

}  // namespace

// Calls `visit(parameter, group, update, elements)`, with the update at the group's own learning rate.
template <typename Visit>
void Optimizer::for_each_owned_parameter(const Work& work, const Update& update, const Visit& visit) const {
  const FlatParameter& flat = *work.flat;
  for (const Bucket::Piece& piece : flat.bucket.pieces(flat.owned)) {
    const int parameter = piece.parameter;
    const ParameterGroup& group = flat.groups[parameter];
    Update scaled = update;
    scaled.rates.lr *= group.lr_scale;
    visit(parameter, group, scaled,
          Elements{flat.part(flat.master, parameter), flat.part(work.gradient, parameter),
                   flat.state[parameter],
                   work.rounded.defined() ? flat.part(work.rounded, parameter) : at::Tensor()});
    mesh_.activity().beat();
  }
}

void Optimizer::step(const Update& update, const Tensors& gradients) const {
  std::vector<Work> buckets;
  for (size_t b = 0; b < gradients.size(); ++b) {
    if (gradients[b].defined()) buckets.push_back(begin(b, gradients[b]));
  }

  const Kernels& chosen = kernels();
  std::vector<Work*> unfinished;
  for (Work& work : buckets) {
    work.copy.wait(mesh_.activity());
    for_each_owned_parameter(
        work, update, [&](int, const ParameterGroup& group, const Update& own, const Elements& elements) {
          rule(group).step(group.optimizer, own, elements, chosen);
        });
    if (std::ranges::any_of(work.flat->groups, [&](const auto& group) { return bool(rule(group).finish); })) {
      unfinished.push_back(&work);
    } else {
      end(work);
    }
  }
  if (!unfinished.empty()) finish_rules(update, unfinished);

  for (Work& work : buckets) work.copy.precede_compute();
  weights_.all_gather_updates();
}

const Kernels& Optimizer::kernels() const {
  return std::ranges::any_of(weights_.flat(), is_offloaded) ? *hardware_.host_kernels : *hardware_.kernels;
}

Optimizer::Work Optimizer::begin(size_t index, const at::Tensor& gradient) const {
  const FlatParameter& flat = weights_.flat()[index];
  if (!is_offloaded(flat))
    return {index, &flat, gradient, flat.has_separate_master() ? flat.owned_values() : at::Tensor()};

  const at::Tensor host = staging_buffer(gradient.sizes(), at::kFloat, hardware_.device);
  return {index, &flat, host, staging_buffer(gradient.sizes(), flat.values.scalar_type(), hardware_.device),
          copies_.copy(host, gradient)};
}

void Optimizer::end(Work& work) const {
  if (is_offloaded(*work.flat)) work.copy = copies_.copy(work.flat->owned_values(), work.rounded);
}

// Every rank takes part for every parameter, even for one of which it owns nothing.
void Optimizer::transform_whole_directions(const Work& work) const {
  const FlatParameter& flat = *work.flat;
  for (int parameter = 0; parameter < std::ssize(flat.groups); ++parameter) {
    const ParameterGroup& group = flat.groups[parameter];
    const auto transform = rule(group).transform;
    if (!transform) continue;
    const at::Tensor own = flat.part(work.gradient, parameter);
    const at::Tensor whole = weights_.gather_whole(flat, parameter, own);
    transform(group.optimizer, whole);
    const IndexRange owned = flat.owned_of(parameter);
    flat.bucket.parameter_shards[parameter].for_each_run(
        owned, [&](int64_t offset, int64_t at, int64_t size) {
          own.narrow(0, offset - owned.begin, size).copy_(whole.view(-1).narrow(0, at, size));
        });
  }
}

void Optimizer::finish_rules(const Update& update, std::vector<Work*>& unfinished) const {
  Tensors masters(weights_.flat().size());
  Tensors directions(masters.size());
  for (const Work* work : unfinished) {
    transform_whole_directions(*work);
    masters[work->index] = work->flat->master;
    directions[work->index] = work->gradient;
  }
  Readback readback;
  SquareSums of_weights(weights_, mesh_, masters, kernels(), readback);
  SquareSums of_directions(weights_, mesh_, directions, kernels(), readback);
  readback.complete(mesh_.activity());
  const auto weight_sums = of_weights.totals();
  const auto direction_sums = of_directions.totals();

  for (Work* work : unfinished) {
    for_each_owned_parameter(
        *work, update,
        [&](int parameter, const ParameterGroup& group, const Update& own, const Elements& elements) {
          const WholeNorms norms{std::sqrt(weight_sums[work->index][parameter]),
                                 std::sqrt(direction_sums[work->index][parameter])};
          if (const auto finish = rule(group).finish) finish(group.optimizer, own, elements, norms);
        });
    end(*work);
  }
}

}  // namespace baton
