#include "engine/optim/optimizer.h"

#include <algorithm>
#include <cmath>

#include "engine/optim/square_sums.h"

namespace baton {
namespace {

bool is_offloaded(const Weights::FlatParameter& flat) { return flat.master.device() != flat.values.device(); }

}  // namespace

template <typename Visit>
void Optimizer::for_each_piece(const Work& work, const Visit& visit) const {
  const Weights::FlatParameter& flat = *work.flat;
  for (const Bucket::Piece& piece : flat.bucket.pieces(flat.owned)) {
    const auto part = [&](const at::Tensor& owned) { return owned.narrow(0, piece.at, piece.size); };
    Elements elements{.weight = part(flat.master), .gradient = part(work.gradient)};
    for (const at::Tensor& slot : flat.slots) elements.state.push_back(part(slot));
    if (work.rounded.defined()) elements.rounded = part(work.rounded);
    if (flat.bucket.parameters[piece.parameter].decays) elements.weight_decay = config_.weight_decay;
    visit(piece.parameter, elements);
    mesh_.activity().beat();
  }
}

void Optimizer::step(const Update& update, const Tensors& gradients) const {
  std::vector<Work> buckets;
  for (size_t b = 0; b < gradients.size(); ++b) {
    if (gradients[b].defined()) buckets.push_back(begin(b, gradients[b]));
  }

  const bool lamb = config_.type == OptimizerType::Lamb;
  const Kernels& chosen = kernels();
  for (Work& work : buckets) {
    work.copy.wait(mesh_.activity());
    for_each_piece(work,
                   [&](int, const Elements& elements) { apply_rule(config_, update, elements, chosen); });
    if (!lamb) end(work);
  }
  if (lamb) finish_lamb(update, buckets);

  for (Work& work : buckets) work.copy.precede_compute();
  weights_.share();
}

const Kernels& Optimizer::kernels() const {
  return std::ranges::any_of(weights_.flat(), is_offloaded) ? *hardware_.host_kernels : *hardware_.kernels;
}

Optimizer::Work Optimizer::begin(size_t index, const at::Tensor& gradient) const {
  const Weights::FlatParameter& flat = weights_.flat()[index];
  if (!is_offloaded(flat))
    return {index, &flat, gradient, flat.has_separate_master() ? flat.owned_values() : at::Tensor()};

  const at::Tensor host = staging_buffer(gradient.sizes(), at::kFloat, hardware_.device);
  return {index, &flat, host, staging_buffer(gradient.sizes(), flat.values.scalar_type(), hardware_.device),
          copies_.copy(host, gradient)};
}

void Optimizer::end(Work& work) const {
  if (is_offloaded(*work.flat)) work.copy = copies_.copy(work.flat->owned_values(), work.rounded);
}

// Each gradient has become a direction, whose length depends on the norms of its whole parameter.
void Optimizer::finish_lamb(const Update& update, std::vector<Work>& buckets) const {
  Tensors masters(weights_.flat().size());
  Tensors directions(masters.size());
  for (const Work& work : buckets) {
    masters[work.index] = work.flat->master;
    directions[work.index] = work.gradient;
  }
  Readback readback;
  SquareSums of_weights(weights_, mesh_, masters, kernels(), readback);
  SquareSums of_directions(weights_, mesh_, directions, kernels(), readback);
  readback.complete(mesh_.activity());
  const auto weight_sums = of_weights.totals();
  const auto direction_sums = of_directions.totals();

  for (Work& work : buckets) {
    for_each_piece(work, [&](int parameter, const Elements& elements) {
      baton::finish_lamb(config_, update, elements, std::sqrt(weight_sums[work.index][parameter]),
                         std::sqrt(direction_sums[work.index][parameter]));
    });
    end(work);
  }
}

}  // namespace baton
