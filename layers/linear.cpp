#include "layers/linear.h"

#include <numeric>

#include "layers/parameters.h"

namespace baton::layers {

using at::Tensor;

namespace {

ParameterSpec for_each_expert(ParameterSpec spec, int64_t experts) {
  if (experts == 0) return spec;
  spec.shape.insert(spec.shape.begin(), experts);
  spec.per_expert = true;
  if (spec.split) ++spec.split->dimension;
  return spec;
}

}  // namespace

Linear::Linear(Builder& builder, const std::string& name, const Shape& shape, const GemmSizes& sizes)
    : gpt_(*builder.gpt()),
      sizes_(sizes),
      in_(shape.in),
      out_(std::reduce(shape.out.begin(), shape.out.end())) {
  ParameterSpec weight = matrix_spec(gpt_.model, name, out_, in_, shape.method);
  ParameterSpec bias = bias_spec(name, out_, in_, shape.method);
  if (shape.parallelism == Parallelism::ColumnParallel) {
    weight.split = bias.split = TensorSplit{0, shape.out};
    out_ = 0;
    for (const int64_t section : shape.out) out_ += builder.own(section).size();
  } else {
    weight.split = TensorSplit{1};
    in_ = builder.own(shape.in).size();
    // Every rank holds the whole bias, and the all-reduce must count it once.
    adds_bias_ = builder.tensor_group(name).rank() == 0;
  }
  weight_ = builder.declare(for_each_expert(std::move(weight), sizes.experts));
  if (shape.bias) bias_ = builder.declare(for_each_expert(std::move(bias), sizes.experts));
}

Tensor Linear::of_expert(const Tensor& stacked, const Tape& tape) const {
  return sizes_.experts > 0 && stacked.defined() ? stacked[tape.expert] : stacked;
}

Tensor Linear::forward(const Tensor& x, Tape& tape) const {
  if (weight_.trains()) tape.save(x);
  return gpt_.kernels->linear(x, of_expert(weight_.value(), tape),
                              adds_bias_ ? of_expert(bias_.value(), tape) : Tensor());
}

Tensor Linear::backward_input(const Tensor& dy, Tape& tape) const {
  if (weight_.trains()) tape.defer(tape.pop_saved());
  if (weight_.trains() || bias_.trains()) tape.defer(dy);
  return gpt_.kernels->linear_backward_input(dy, of_expert(weight_.value(), tape));
}

void Linear::backward_weight(Tape& tape) const {
  if (!weight_.trains() && !bias_.trains()) return;
  const Tensor dy = tape.pop_pending();
  const Tensor x = weight_.trains() ? tape.pop_pending() : Tensor();
  add_linear_gradients(*gpt_.kernels, dy, x, of_expert(weight_.gradient(), tape),
                       of_expert(bias_.gradient(), tape));
}

LayerCost Linear::cost() const {
  const double product = 2.0 * sizes_.rows * in_ * out_;
  return {product, product, weight_.trains() ? product : 0};
}

Linear::Shape output_projection(const ModelConfig& model, int64_t in, bool bias) {
  return {Linear::Parallelism::RowParallel, in, {model.hidden_size}, bias, model.output_init_method};
}

void add_linear_gradients(const Kernels& kernels, const Tensor& dy, const Tensor& x, const Tensor& dw,
                          const Tensor& dbias) {
  if (dw.defined()) {
    kernels.linear_backward_weight(dy, x, dw, dbias);
  } else if (dbias.defined()) {
    // A bias is the weight of an input that is always 1.
    kernels.linear_backward_weight(dy, dy.new_ones({dy.numel() / dy.size(-1), 1}), dbias.unsqueeze(1), {});
  }
}

}  // namespace baton::layers
