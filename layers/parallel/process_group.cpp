#include "layers/parallel/process_group.h"

#include <fmt/format.h>

namespace baton::layers {

using at::Tensor;

void ProcessGroup::exchange(std::string_view what, const Tensors& to, const Tensors& from) const {
  if (!alone()) peers_->exchange(fmt::format("{} of {}", what, name_), to, from);
  if (!from[share_.index].is_same(to[share_.index])) from[share_.index].copy_(to[share_.index]);
}

Tensor ProcessGroup::gather(std::string_view what, const Tensor& own) const {
  if (alone()) return own.unsqueeze(0);
  const Tensor all = own.new_empty({share_.count, own.numel()});
  exchange(what, Tensors(share_.count, own.view(-1)), all.unbind(0));
  return all.unflatten(1, own.sizes());
}

Tensor ProcessGroup::sum(std::string_view what, Tensor term) const {
  if (alone()) return term;
  if (share_.count == 2) {
    // Two terms commute, so a swap does in one exchange what takes two below.
    Tensors from{term, term};
    const Tensor& other = from[1 - share_.index] = term.new_empty(term.sizes());
    exchange(what, {term, term}, from);
    return term.add_(other);
  }

  // Each rank adds up one slice, and then hands it to all.
  const Tensors slices = term.view(-1).tensor_split(share_.count);
  const Tensor& own = slices[share_.index];
  Tensors terms(share_.count, own);
  for (int rank = 0; rank < share_.count; ++rank) {
    if (rank != share_.index) terms[rank] = own.new_empty(own.sizes());
  }
  exchange(what, slices, terms);
  const Tensor total = terms[0].to(at::kFloat);
  for (int rank = 1; rank < share_.count; ++rank) total.add_(terms[rank].to(at::kFloat));
  own.copy_(total);
  exchange(what, Tensors(share_.count, own), slices);
  return term;
}

int64_t ProcessGroup::sum_scratch(int64_t elements, at::ScalarType dtype) const {
  const auto width = static_cast<int64_t>(at::elementSize(dtype));
  if (share_.count <= 2) return alone() ? 0 : elements * width;
  return elements / share_.count * ((share_.count - 1) * width + (dtype == at::kFloat ? 0 : 2 * 4));
}

LayerTraffic ProcessGroup::sum_traffic(int64_t bytes) const {
  return {std::min(share_.count - 1, 2), 2 * bytes * (share_.count - 1) / share_.count};
}

}  // namespace baton::layers
