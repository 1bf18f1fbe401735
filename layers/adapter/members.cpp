#include "layers/adapter/members.h"

#include <algorithm>

#include "configs/error.h"
#include "layers/adapter/autograd.h"
#include "layers/adapter/census.h"

namespace baton::adapter {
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
      torch::autograd::impl::version_counter(tensor);  // A handle to the one count.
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

Lender::Lender(std::vector<Member> members, const std::vector<const Parameter*>& held, const Census& census,
               const Config& config)
    : may_recompute_(config.recompute.mode != Recompute::Never) {
  for (size_t i = 0; i < members.size(); ++i) {
    const at::Tensor own = members[i].tensor.detach();
    const at::Tensor at_rest = census.knows(members[i].tensor) ? own : own.new_empty({0});
    lent_.push_back({.member = std::move(members[i]),
                     .held = held[i],
                     .dtype = own.is_floating_point() ? compute_dtype(config.precision) : own.scalar_type(),
                     .at_rest = at_rest});
    lent_.back().member.tensor.set_data(at_rest);
  }
}

void Lender::Lent::lend(const at::Tensor& value) {
  namespace autograd = torch::autograd;
  member.tensor.set_data(value);
  version = member.tensor._version();
  if (member.role != Role::Trained || !member.tensor.requires_grad()) return;
  if (!accumulator) accumulator = autograd::impl::grad_accumulator(member.tensor);
  using WeakNode = decltype(autograd::AutogradMeta::grad_accumulator_);
  autograd::impl::set_grad_accumulator(member.tensor, WeakNode(accumulator));
}

Lender::Loan::Loan(Lender& lender, const MicroBatch& batch) : lender_(lender) {
  const auto earlier = lender.earlier_buffers_.find(batch.first_sample);
  const bool replays = batch.recomputing && earlier != lender.earlier_buffers_.end();
  for (Lent& lent : lender.lent_) {
    const Member& member = lent.member;
    at::Tensor value = lent.held->value;
    if (replays && earlier->second.contains(member.name)) value = earlier->second.at(member.name);
    lent.lend(value.to(lent.dtype, /*non_blocking=*/false, /*copy=*/member.role == Role::Buffer));
  }
}

Lender::Loan::Loan(Lender& lender, const Tensors& buffers) : lender_(lender) {
  auto buffer = buffers.begin();
  for (Lent& lent : lender.lent_) {
    if (lent.member.role == Role::Buffer) {
      set_version(lent.member.tensor, buffer->_version());
      lent.lend(*buffer++);
    } else {
      lent.lend(lent.held->value.to(lent.dtype));
    }
  }
}

Lender::Loan::~Loan() {
  for (const Lent& lent : lender_.lent_) lent.member.tensor.set_data(lent.at_rest);
}

Tensors Lender::buffers() const {
  Tensors buffers;
  for (const Lent& lent : lent_) {
    if (lent.member.role != Role::Buffer) continue;
    set_version(buffers.emplace_back(lent.member.tensor.variable_data()), lent.member.tensor._version());
  }
  return buffers;
}

const Member* Lender::changed_parameter() const {
  for (const Lent& lent : lent_) {
    if (lent.member.role != Role::Buffer && lent.member.tensor._version() != lent.version)
      return &lent.member;
  }
  return nullptr;
}

void Lender::keep_buffers(const MicroBatch& batch) {
  for (const Lent& lent : lent_) {
    if (lent.member.role != Role::Buffer) continue;
    const at::Tensor& kept = lent.held->value;
    const at::Tensor now = lent.member.tensor.detach();
    if (now.sizes() != kept.sizes()) throw Error("it changed the shape of its buffer {}", lent.member.name);
    // Under bf16, a constant must not be rounded just for having been lent.
    const at::Tensor updated = kept.where(now.eq(kept.to(now.scalar_type())), now.to(at::kFloat));
    if (may_recompute_ && !updated.equal(kept))
      earlier_buffers_[batch.first_sample][lent.member.name] = kept.clone();
    kept.copy_(updated);
  }
}

std::vector<std::pair<at::Tensor, at::Tensor>> Lender::trained() const {
  std::vector<std::pair<at::Tensor, at::Tensor>> pairs;
  for (const Lent& lent : lent_) {
    if (lent.held->gradient.defined() && lent.member.tensor.requires_grad())
      pairs.emplace_back(lent.member.tensor, lent.held->gradient);
  }
  return pairs;
}

}  // namespace baton::adapter
