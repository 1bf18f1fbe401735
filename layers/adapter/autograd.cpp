#include "layers/adapter/autograd.h"

#include <torch/csrc/autograd/autograd.h>

namespace baton::adapter {

Start start_graph(const Payload& input, bool wants_gradients, std::optional<at::ScalarType> dtype) {
  Start start{Payload(Tensors{}, input.metadata)};
  for (const at::Tensor& tensor : input.tensors) {
    const bool is_real = tensor.is_floating_point();
    const at::Tensor& leaf = start.leaves.emplace_back(tensor.detach());
    leaf.requires_grad_(wants_gradients && (is_real || tensor.is_complex()));
    start.arguments.tensors.push_back(
        leaf.to(is_real && dtype ? *dtype : leaf.scalar_type(), /*non_blocking=*/false, /*copy=*/true));
    leaf.set_data(tensor.new_zeros({}).expand(tensor.sizes()));
  }
  return start;
}

Differentials differentiate(const Tensors& outputs, const Tensors& output_gradients, const Tensors& leaves,
                            const Tensors& others) {
  Tensors roots;
  Tensors root_gradients;
  for (size_t i = 0; i < output_gradients.size(); ++i) {
    if (!outputs.at(i).requires_grad() || !output_gradients[i].defined()) continue;
    roots.push_back(outputs[i]);
    root_gradients.push_back(output_gradients[i]);
  }
  Tensors wanted = others;
  for (const at::Tensor& leaf : leaves) {
    if (leaf.requires_grad()) wanted.push_back(leaf);
  }
  Tensors found(wanted.size());
  if (!roots.empty() && !wanted.empty()) {
    found = torch::autograd::grad(roots, wanted, root_gradients, /*retain_graph=*/false,
                                  /*create_graph=*/false, /*allow_unused=*/true);
  }

  auto next = found.begin() + std::ssize(others);
  Differentials result{.of_others = Tensors(found.begin(), next)};
  for (const at::Tensor& leaf : leaves) {
    at::Tensor& gradient = result.of_inputs.tensors.emplace_back();
    if (!leaf.requires_grad()) continue;
    gradient = (next->defined() ? *next : leaf.detach()).contiguous();
    ++next;
  }
  return result;
}

}  // namespace baton::adapter
