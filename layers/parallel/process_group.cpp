#include <baton/process_group.h>
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "layers/parallel/collectives.h"
#include "layers/parallel/transport.h"

namespace baton {

using at::Tensor;

ProcessGroup ProcessGroup::used_by(std::string layer) const {
  ProcessGroup group = *this;
  group.layer_ = std::move(layer);
  return group;
}

void ProcessGroup::exchange(std::string_view what, const Tensors& to, const Tensors& from) const {
  if (size() == 1) return;
  const auto messages = [&](const Tensors& tensors) {
    std::vector<Message> list;
    for (int peer = 0; peer < std::ssize(tensors); ++peer) {
      if (peer != rank() && tensors[peer].defined()) list.push_back({peer, tensors[peer]});
    }
    return list;
  };
  transport_
      ->start(layer_.empty() ? std::string(what) : fmt::format("{} of {}", what, layer_), messages(to),
              messages(from))
      ->wait();
}

void ProcessGroup::all_to_all(std::string_view what, const Tensors& to, const Tensors& from) const {
  exchange(what, to, from);
  if (!from[rank()].is_same(to[rank()])) from[rank()].copy_(to[rank()]);
}

Tensor ProcessGroup::all_gather(std::string_view what, const Tensor& own) const {
  if (size() == 1) return own.unsqueeze(0);
  const Tensor all = own.new_empty({size(), own.numel()});
  all_to_all(what, Tensors(size(), own.view(-1)), all.unbind(0));
  return all.unflatten(1, own.sizes());
}

Tensor ProcessGroup::all_reduce(std::string_view what, Tensor term) const {
  if (size() == 1) return term;
  if (size() == 2) {
    // Two terms commute, so the ranks can swap them and both add, which takes one exchange instead of two.
    Tensors from(2);
    const Tensor& other = from[1 - rank()] = term.new_empty(term.sizes());
    exchange(what, {term, term}, from);
    return term.add_(other);
  }

  // A reduce-scatter that widens the terms to fp32, and then an all-gather.
  const Tensors shards = term.view(-1).tensor_split(size());
  const Tensor& own = shards[rank()];
  Tensors terms(size(), own);
  for (int peer = 0; peer < size(); ++peer) {
    if (peer != rank()) terms[peer] = own.new_empty(own.sizes());
  }
  exchange(what, shards, terms);
  const Tensor total = terms[0].to(at::kFloat);
  for (int peer = 1; peer < size(); ++peer) total.add_(terms[peer].to(at::kFloat));
  own.copy_(total);
  exchange(what, Tensors(size(), own), shards);
  return term;
}

void add_in_order(const Tensors& terms, const Tensor& total) {
  for (size_t i = 1; i < terms.size(); ++i) terms[0].add_(terms[i]);
  if (!terms[0].is_alias_of(total)) total.copy_(terms[0]);
}

int64_t all_reduce_scratch(const ProcessGroup& group, int64_t elements, at::ScalarType dtype) {
  const auto width = static_cast<int64_t>(at::elementSize(dtype));
  if (group.size() <= 2) return (group.size() - 1) * elements * width;
  return elements / group.size() * ((group.size() - 1) * width + (dtype == at::kFloat ? 0 : 2 * 4));
}

LayerTraffic all_reduce_traffic(const ProcessGroup& group, int64_t bytes) {
  return {std::min(group.size() - 1, 2), 2 * bytes * (group.size() - 1) / group.size()};
}

}  // namespace baton
