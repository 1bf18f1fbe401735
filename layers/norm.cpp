#include "layers/norm.h"

#include "layers/parameters.h"

namespace baton::layers {

using at::Tensor;

Norm::Norm(Builder& builder, const std::string& name, int64_t features, int64_t rows_per_token)
    : gpt_(*builder.gpt()),
      features_(features),
      rows_(gpt_.tokens() * rows_per_token),
      gain_(builder.declare(filled_spec(name + ".weight", features, 1))) {
  if (centers()) bias_ = builder.declare(filled_spec(name + ".bias", features, 0));
}

Tensor Norm::forward(const Tensor& x, Tape& tape) const {
  auto [y, mean, rstd] =
      gpt_.kernels->norm(x, gain_.value(), bias_.value(), gpt_.model.norm, gpt_.model.norm_eps);
  tape.save(x);
  tape.save(rstd);
  if (centers()) tape.save(mean);
  return std::move(y);
}

Tensor Norm::backward_input(const Tensor& dy, const Tensor& residual, Tape& tape) const {
  const Tensor mean = centers() ? tape.pop_saved() : Tensor();
  const Tensor rstd = tape.pop_saved();
  const Tensor x = tape.pop_saved();
  auto [dx, dgain, dbias] = gpt_.kernels->norm_backward(dy, x, gain_.value(), mean, rstd, residual);
  if (gain_.trains()) tape.defer(dgain);
  if (bias_.trains()) tape.defer(dbias);
  return std::move(dx);
}

void Norm::backward_weight(Tape& tape) const {
  for (const Weight* weight : {&bias_, &gain_}) {
    if (!weight->trains()) continue;
    const Tensor term = tape.pop_pending();
    if (const Tensor gradient = weight->gradient(); gradient.defined()) gradient.add_(term);
  }
}

LayerCost Norm::cost() const {
  const double forward = static_cast<double>(rows_) * (kNormCost * features_);
  return {forward, 2 * forward, 0};
}

void Norm::estimate_forward(MemoryEstimator& memory) const {
  memory.allocate(gpt_.bytes(rows_, features_) + statistics_bytes(), scratch());
}

void Norm::estimate_backward_input(MemoryEstimator& memory) const {
  memory.allocate(gpt_.bytes(rows_, features_) + pending_bytes(), scratch());
  memory.release(statistics_bytes());
}

}  // namespace baton::layers
