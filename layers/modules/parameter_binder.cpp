#include "layers/modules/parameter_binder.h"

#include <algorithm>

#include "base/error.h"
#include "layers/modules/autograd.h"
#include "layers/modules/parameter_registry.h"

namespace baton::modules {
namespace {

void require_storable(const Member& member) {
  const at::Tensor& tensor = member.tensor;
  if (tensor.is_complex() || !is_dense(tensor))
    throw InputError("{} is complex, sparse or quantized, but Baton keeps only dense real tensors.",
                     member.name);
  if (!tensor.is_floating_point() && !tensor.to(at::kFloat).to(tensor.scalar_type()).equal(tensor))
    throw InputError("{} holds whole numbers past 2^24, which Baton's fp32 buffers would round.",
                     member.name);
}

void set_version(const at::Tensor& tensor, int64_t version) {
  c10::VariableVersion counter =
      torch::autograd::impl::version_counter(tensor);  // It shares the tensor's counter.
  counter.set_version(version);
}

}  // namespace

std::vector<Member> members_of(const Module& module, const std::string& name, const LazyLayer::Use& use) {
  std::vector<Member> members;
  const auto add = [&](const std::string& key, const at::Tensor& tensor, Role role) {
    const auto is_it = [&](const Member& member) { return member.tensor.is_same(tensor); };
    if (tensor.numel() == 0 || std::ranges::any_of(members, is_it)) return;
    if (!tensor.is_floating_point()) role = Role::Buffer;
    members.push_back({(role == Role::Buffer ? use.name : name) + "." + key, tensor, role});
    require_storable(members.back());
  };
  for (const auto& [key, tensor] : module.parameters)
    add(key, tensor, tensor.requires_grad() ? Role::Trained : Role::Frozen);
  for (const auto& [key, tensor] : module.buffers) add(key, tensor, Role::Buffer);
  return members;
}

ParameterBinder::ParameterBinder(std::vector<Member> members, const std::vector<const Parameter*>& parameters,
                                 const ParameterRegistry& registry, const Config& config)
    : may_recompute_(config.recompute.mode != Recompute::Never) {
  for (size_t i = 0; i < members.size(); ++i) {
    const at::Tensor own = members[i].tensor.detach();
    const at::Tensor unbound_value = registry.knows(members[i].tensor) ? own : own.new_empty({0});
    bound_.push_back({.member = std::move(members[i]),
                      .parameter = parameters[i],
                      .dtype = own.is_floating_point() ? compute_dtype(config.precision) : own.scalar_type(),
                      .unbound_value = unbound_value});
    bound_.back().member.tensor.set_data(unbound_value);
  }
}

void ParameterBinder::Bound::bind(const at::Tensor& value) {
  namespace autograd = torch::autograd;
  member.tensor.set_data(value);
  version = member.tensor._version();
  if (member.role != Role::Trained || !member.tensor.requires_grad()) return;
  if (!accumulator) accumulator = autograd::impl::grad_accumulator(member.tensor);
  using WeakNode = decltype(autograd::AutogradMeta::grad_accumulator_);
  autograd::impl::set_grad_accumulator(member.tensor, WeakNode(accumulator));
}

ParameterBinder::Binding::Binding(ParameterBinder& binder, const MicroBatch& batch) : binder_(binder) {
  const auto earlier = binder.earlier_buffers_.find(batch.first_sample);
  const bool replays = batch.recomputing && earlier != binder.earlier_buffers_.end();
  for (Bound& bound : binder.bound_) {
    const Member& member = bound.member;
    at::Tensor value = bound.parameter->value;
    if (replays && earlier->second.contains(member.name)) value = earlier->second.at(member.name);
    bound.bind(value.to(bound.dtype, /*non_blocking=*/false, /*copy=*/member.role == Role::Buffer));
  }
}

ParameterBinder::Binding::Binding(ParameterBinder& binder, const Tensors& buffers) : binder_(binder) {
  auto buffer = buffers.begin();
  for (Bound& bound : binder.bound_) {
    if (bound.member.role == Role::Buffer) {
      set_version(bound.member.tensor, buffer->_version());
      bound.bind(*buffer++);
    } else {
      bound.bind(bound.parameter->value.to(bound.dtype));
    }
  }
}

ParameterBinder::Binding::~Binding() {
  for (const Bound& bound : binder_.bound_) bound.member.tensor.set_data(bound.unbound_value);
}

Tensors ParameterBinder::buffers() const {
  Tensors buffers;
  for (const Bound& bound : bound_) {
    if (bound.member.role != Role::Buffer) continue;
    set_version(buffers.emplace_back(bound.member.tensor.variable_data()), bound.member.tensor._version());
  }
  return buffers;
}

const Member* ParameterBinder::changed_parameter() const {
  for (const Bound& bound : bound_) {
    if (bound.member.role != Role::Buffer && bound.member.tensor._version() != bound.version)
      return &bound.member;
  }
  return nullptr;
}

void ParameterBinder::keep_buffers(const MicroBatch& batch) {
  for (const Bound& bound : bound_) {
    if (bound.member.role != Role::Buffer) continue;
    const at::Tensor& kept = bound.parameter->value;
    const at::Tensor now = bound.member.tensor.detach();
    if (now.sizes() != kept.sizes()) throw Error("it changed the shape of its buffer {}", bound.member.name);
    // Elements that the module did not change keep their fp32 value. Otherwise binding a constant in bf16
    // would round it.
    const at::Tensor updated = kept.where(now.eq(kept.to(now.scalar_type())), now.to(at::kFloat));
    if (may_recompute_ && !updated.equal(kept))
      earlier_buffers_[batch.first_sample][bound.member.name] = kept.clone();
    kept.copy_(updated);
  }
}

std::vector<std::pair<at::Tensor, at::Tensor>> ParameterBinder::trained() const {
  std::vector<std::pair<at::Tensor, at::Tensor>> pairs;
  for (const Bound& bound : bound_) {
    if (bound.parameter->gradient.defined() && bound.member.tensor.requires_grad())
      pairs.emplace_back(bound.member.tensor, bound.parameter->gradient);
  }
  return pairs;
}

}  // namespace baton::modules
