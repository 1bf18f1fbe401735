#include "layers/adapter.h"

#include <cmath>
#include <numeric>

namespace baton::layers {

using at::Tensor;

namespace {

Tensor as_rows(const Tensor& x) { return x.view({-1, x.size(-1)}); }

}  // namespace

// As in `peft`, A starts like the weight of torch.nn.Linear and B at zero, so the model starts as its base.
Adapter::Adapter(Builder& builder, const NamedModule& module, const Place& place)
    : gpt_(*builder.gpt()), place_(place), dropout_(builder, module.lora_a(), gpt_.model.lora.dropout) {
  const int64_t rank = gpt_.model.lora.r;
  ParameterSpec a{.name = module.lora_a(),
                  .shape = {rank, place.in},
                  .initializer = {Initializer::Kind::Uniform, 1 / std::sqrt(static_cast<double>(place.in))}};
  ParameterSpec b{.name = module.lora_b(), .shape = {std::reduce(place.out.begin(), place.out.end()), rank}};
  (place.is_row_parallel ? a.split : b.split) =
      place.is_row_parallel ? TensorSplit{1} : TensorSplit{0, place.out};
  (place.is_row_parallel ? b : a).sums_over_tensor_ranks = builder.tensor_group(a.name).size() > 1;
  a_ = builder.declare(std::move(a));
  b_ = builder.declare(std::move(b));
}

void Adapter::forward(const Tensor& x, const Tensor& y, Tape& tape) const {
  const Tensor h =
      gpt_.kernels->linear(as_rows(dropped(x, tape)), a_.value(), {}).mul_(gpt_.model.lora.scale());
  gpt_.kernels->add_product(own_columns(y), h, b_.value().t());
  tape.save(h);
}

void Adapter::backward_input(const Tensor& dy, const Tensor& dx, Tape& tape) const {
  const Tensor h = tape.pop_saved();
  Tensor dh = h.new_zeros(h.sizes(), at::kFloat);
  gpt_.kernels->add_product(dh, own_columns(dy), b_.value());
  dh = dh.mul_(gpt_.model.lora.scale()).to(h.scalar_type());
  if (dropout_.on(tape.batch).active()) {
    dx.add_(dropped(gpt_.kernels->linear_backward_input(dh, a_.value()).view(dx.sizes()), tape));
  } else {
    gpt_.kernels->add_product(as_rows(dx), dh, a_.value());
  }
  tape.defer(h);
  tape.defer(dh);
}

void Adapter::backward_weight(const Tensor& dy, const Tensor& x, Tape& tape) const {
  const Tensor dh = tape.pop_pending();
  gpt_.kernels->add_product(a_.gradient(), dh.t(), as_rows(dropped(x, tape)));
  gpt_.kernels->add_product(b_.gradient(), own_columns(dy).t(), tape.pop_pending());
}

// A rank with a slice of the input takes its part of the whole input's mask, so that the mask does not depend
// on the number of tensor ranks.
Tensor Adapter::dropped(const Tensor& x, const Tape& tape) const {
  const IndexRange own = place_.own_inputs;
  if (own.size() == place_.in || !dropout_.on(tape.batch).active()) return dropout_.apply(x, tape);
  const Tensor whole = x.new_zeros({x.size(0), x.size(1), place_.in});
  whole.slice(2, own.begin, own.end).copy_(x);
  return dropout_.apply(whole, tape).slice(2, own.begin, own.end).contiguous();
}

Tensor Adapter::own_columns(const Tensor& y) const {
  return as_rows(y).slice(1, place_.columns.begin, place_.columns.end);
}

// Each pass has two products, which are too narrow to hide the time of reading x and y.
LayerCost Adapter::cost() const {
  const auto features = static_cast<double>(place_.own_inputs.size() + place_.columns.size());
  const double pass = gpt_.work((2.0 * gpt_.model.lora.r + kStreamingCost) * features +
                                (dropout_.enabled() ? kDropoutCost * place_.in : 0));
  return {pass, pass, pass};
}

int64_t Adapter::scratch() const {
  const int64_t slice = place_.own_inputs.size() == place_.in ? 0 : place_.own_inputs.size();
  return dropout_.enabled() ? gpt_.bytes(2 * (place_.in + slice)) : 0;
}

}  // namespace baton::layers
