#include "layers/modules/autograd.h"

#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/autograd.h>

namespace baton::modules {

bool is_dense(const at::Tensor& tensor) {
  return tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_quantized();
}

at::Tensor as_plain(const at::Tensor& tensor) {
  if (!tensor.defined()) return tensor;
  if (tensor._is_zerotensor()) return at::empty(tensor.sizes(), tensor.options()).zero_();
  const at::Tensor values = tensor.is_inference() ? tensor.clone() : tensor.detach();
  return values.to_dense().resolve_conj().resolve_neg().contiguous();
}

at::Tensor zeros_without_memory(const at::Tensor& like) { return like.new_zeros({}).expand(like.sizes()); }

// The list's length is stored as the first dimension of an empty tensor.
void push_group(Tensors& saved, const Tensors& group) {
  saved.insert(saved.end(), group.begin(), group.end());
  saved.push_back(at::empty({std::ssize(group), 0}));
}

Tensors pop_group(Tensors& saved) {
  const auto begin = saved.end() - 1 - saved.back().size(0);
  Tensors group(begin, saved.end() - 1);
  saved.erase(begin, saved.end());
  return group;
}

GraphInputs start_graph(const Payload& input, bool wants_gradients, std::optional<at::ScalarType> dtype) {
  GraphInputs start{Payload(Tensors{}, input.metadata)};
  for (const at::Tensor& tensor : input.tensors) {
    const bool is_real = tensor.is_floating_point();
    const at::Tensor& leaf = start.leaves.emplace_back(tensor.detach());
    leaf.requires_grad_(wants_gradients && (is_real || tensor.is_complex()));
    start.arguments.tensors.push_back(
        leaf.to(is_real && dtype ? *dtype : leaf.scalar_type(), /*non_blocking=*/false, /*copy=*/true));
    leaf.set_data(zeros_without_memory(tensor));
  }
  return start;
}

GraphGradients differentiate(const Tensors& outputs, const Tensors& output_gradients, const Tensors& leaves,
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
  GraphGradients result{.of_others = Tensors(found.begin(), next)};
  for (const at::Tensor& leaf : leaves) {
    at::Tensor& gradient = result.of_inputs.tensors.emplace_back();
    if (!leaf.requires_grad()) continue;
    gradient = as_plain(next->defined() ? *next : leaf);
    ++next;
  }
  return result;
}

}  // namespace baton::modules
