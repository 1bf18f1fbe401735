#include "layers/parts.h"

#include <cmath>
#include <numeric>

namespace baton::layers {

using at::Tensor;
using Kind = Initializer::Kind;

namespace {

Initializer torch_default(int64_t inputs) {
  return {Kind::Uniform, 1 / std::sqrt(static_cast<double>(inputs))};
}

Initializer initializer(const ModelConfig& model, InitMethod method, int64_t inputs) {
  const auto hidden = static_cast<double>(model.hidden_size);
  const auto layers = static_cast<double>(model.num_layers);
  switch (method) {
    case InitMethod::Normal:
      return {Kind::Normal, model.init_std};
    case InitMethod::ScaledNormal:
      return {Kind::Normal, model.init_std / std::sqrt(2 * layers)};
    case InitMethod::Small:
      return {Kind::Normal, std::sqrt(2 / (5 * hidden))};
    case InitMethod::Wang:
      return {Kind::Normal, 2 / (layers * std::sqrt(hidden))};
    case InitMethod::Uniform:
      return {Kind::Uniform, model.init_range};
    case InitMethod::Torch:
      break;
  }
  return torch_default(inputs);
}

ParameterSpec constant_spec(const std::string& name, int64_t size, double value) {
  return {.name = name, .shape = {size}, .initializer = {Kind::Constant, value}, .decays = false};
}

ParameterSpec for_each_expert(ParameterSpec spec, int64_t experts) {
  if (experts == 0) return spec;
  spec.shape.insert(spec.shape.begin(), experts);
  spec.per_expert = true;
  if (spec.split) ++spec.split->dimension;
  return spec;
}

}  // namespace

ParameterSpec matrix_spec(const ModelConfig& model, const std::string& name, int64_t rows, int64_t columns,
                          InitMethod method) {
  return {
      .name = name + ".weight", .shape = {rows, columns}, .initializer = initializer(model, method, columns)};
}

ParameterSpec bias_spec(const std::string& name, int64_t rows, int64_t columns, InitMethod method) {
  ParameterSpec spec = constant_spec(name + ".bias", rows, 0);
  if (method == InitMethod::Torch) spec.initializer = torch_default(columns);
  return spec;
}

ParameterSpec divided(ParameterSpec spec, TensorSplit split) {
  spec.split = std::move(split);
  return spec;
}

Linear::Linear(Builder& builder, const std::string& name, const Shape& shape, const Stack& stack)
    : gpt_(*builder.gpt()),
      stack_(stack),
      in_(shape.in),
      out_(std::reduce(shape.out.begin(), shape.out.end())) {
  ParameterSpec weight = matrix_spec(gpt_.model, name, out_, in_, shape.method);
  ParameterSpec bias = bias_spec(name, out_, in_, shape.method);
  if (shape.divide == Divide::Outputs) {
    weight.split = bias.split = TensorSplit{0, shape.out};
    out_ = 0;
    for (const int64_t section : shape.out) out_ += builder.own(section).size();
  } else {
    weight.split = TensorSplit{1};
    in_ = builder.own(shape.in).size();
    adds_bias_ = builder.tensor_group(name).is_first();  // All hold it, and the sum must count it once.
  }
  weight_ = builder.declare(for_each_expert(std::move(weight), stack.experts));
  bias_ = shape.bias ? builder.declare(for_each_expert(std::move(bias), stack.experts)) : no_parameter();
}

Tensor Linear::in_use(const Tensor& stacked, const Tape& tape) const {
  return stack_.experts > 0 && stacked.defined() ? stacked[tape.expert] : stacked;
}

Tensor Linear::forward(const Tensor& x, Tape& tape) const {
  tape.save(x);
  return gpt_.kernels->linear(x, in_use(weight_->value, tape),
                              adds_bias_ ? in_use(bias_->value, tape) : Tensor());
}

Tensor Linear::backward_input(const Tensor& dy, Tape& tape) const {
  tape.defer(tape.pop_saved());
  tape.defer(dy);
  return gpt_.kernels->linear_backward_input(dy, in_use(weight_->value, tape));
}

void Linear::backward_weight(Tape& tape) const {
  const Tensor dy = tape.pop_pending();
  const Tensor x = tape.pop_pending();
  gpt_.kernels->linear_backward_weight(dy, x, in_use(weight_->gradient, tape), in_use(bias_->gradient, tape));
}

LayerCost Linear::cost() const {
  const double product = 2.0 * stack_.rows * in_ * out_;
  return {product, product, product};
}

Norm::Norm(Builder& builder, const std::string& name)
    : gpt_(*builder.gpt()),
      gain_(builder.declare(constant_spec(name + ".weight", gpt_.model.hidden_size, 1))),
      bias_(centers() ? builder.declare(constant_spec(name + ".bias", gpt_.model.hidden_size, 0))
                      : no_parameter()) {}

Tensor Norm::forward(const Tensor& x, Tape& tape) const {
  auto [y, mean, rstd] =
      gpt_.kernels->norm(x, gain_->value, bias_->value, gpt_.model.norm, gpt_.model.norm_eps);
  tape.save(x);
  tape.save(rstd);
  if (centers()) tape.save(mean);
  return std::move(y);
}

Tensor Norm::backward_input(const Tensor& dy, const Tensor& residual, Tape& tape) const {
  const Tensor mean = centers() ? tape.pop_saved() : Tensor();
  const Tensor rstd = tape.pop_saved();
  const Tensor x = tape.pop_saved();
  auto [dx, dgain, dbias] = gpt_.kernels->norm_backward(dy, x, gain_->value, mean, rstd, residual);
  tape.defer(dgain);
  if (centers()) tape.defer(dbias);
  return std::move(dx);
}

void Norm::backward_weight(Tape& tape) const {
  if (centers()) bias_->gradient.add_(tape.pop_pending());
  gain_->gradient.add_(tape.pop_pending());
}

LayerCost Norm::cost() const {
  const double forward = gpt_.work(kNormCost * gpt_.model.hidden_size);
  return {forward, 2 * forward, 0};
}

void Norm::estimate_forward(MemoryEstimator& memory) const {
  memory.make(gpt_.bytes(gpt_.model.hidden_size) + statistics_bytes(),
             gpt_.rowwise_scratch(gpt_.model.hidden_size));
}

void Norm::estimate_backward_input(MemoryEstimator& memory) const {
  memory.make(gpt_.bytes(gpt_.model.hidden_size) + pending_bytes(),
             gpt_.rowwise_scratch(gpt_.model.hidden_size));
  memory.release(statistics_bytes());
}

DropoutSite::DropoutSite(const Builder& builder, const std::string& name, double probability)
    : gpt_(*builder.gpt()), probability_(probability), stream_(gpt_.rng.stream(name + ".dropout")) {}

Dropout DropoutSite::on(const MicroBatch& batch) const {
  return {.probability = batch.training ? probability_ : 0,
          .stream = stream_,
          .first_sample = batch.first_sample};
}

Tensor DropoutSite::apply(const Tensor& x, const Tape& tape) const {
  const Dropout dropout = on(tape.batch);
  return dropout.active() ? gpt_.kernels->dropout(x, dropout) : x;
}

double DropoutSite::cost() const { return enabled() ? gpt_.work(kDropoutCost * gpt_.model.hidden_size) : 0; }

}  // namespace baton::layers
