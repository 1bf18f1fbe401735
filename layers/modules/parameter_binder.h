#pragma once

#include <baton/module.h>
#include <torch/csrc/autograd/variable.h>

#include <map>
#include <string>
#include <vector>

namespace baton::modules {

// A parameter or buffer of a module, whose values the engine keeps.
struct Member {
  std::string name;
  at::Tensor tensor;
  Role role = Role::Trained;
};

// All uses of the layer `name` share its parameters. Each has buffers of its own, as they may run on
// different ranks.
std::vector<Member> members_of(const Module& module, const std::string& name, const LazyLayer::Use& use);

// Points a module's parameters and buffers at the engine's tensors, for one pass at a time. The engine owns
// the values, and may shard or move them between passes.
class ParameterBinder {
 public:
  // The tensors are bound for as long as this lives.
  class Binding {
   public:
    // For a forward pass.
    Binding(ParameterBinder& binder, const MicroBatch& batch);
    // For a backward pass, with the `buffers()` of its forward pass.
    Binding(ParameterBinder& binder, const Tensors& buffers);
    ~Binding();
    Binding(const Binding&) = delete;
    Binding& operator=(const Binding&) = delete;

   private:
    ParameterBinder& binder_;
  };

  // Frees the module's own values, except for tensors that the program also holds, which keep their values
  // between passes.
  ParameterBinder(std::vector<Member> members, const std::vector<const Parameter*>& parameters,
                  const ParameterRegistry& registry, const Config& config);

  // A snapshot of the buffers. This pass's graph needs these values, even if later passes change the buffers.
  Tensors buffers() const;

  // A parameter that the module has modified in place during this binding, or null.
  const Member* changed_parameter() const;

  // A bound module changes only copies of its buffers. This writes the changes to the engine's tensors.
  void keep_buffers(const MicroBatch& batch);

  // Drops the buffers that were kept for recomputing this micro-batch.
  void forget(const MicroBatch& batch) { earlier_buffers_.erase(batch.first_sample); }

  // The module's tensors that are to be trained, and where their gradients go.
  std::vector<std::pair<at::Tensor, at::Tensor>> trained() const;

 private:
  struct Bound {
    Member member;
    const Parameter* parameter = nullptr;
    at::ScalarType dtype = at::kFloat;  // In which the module computes with it.
    at::Tensor unbound_value;
    int64_t version = 0;  // Autograd's version counter when the binding began.

    // The AccumulateGrad node at which the graphs in flight end. It is kept here because the tensor drops it
    // whenever its dtype or device changes.
    decltype(torch::autograd::impl::grad_accumulator(unbound_value)) accumulator;

    void bind(const at::Tensor& value);
  };

  std::vector<Bound> bound_;
  bool may_recompute_;

  // By first sample and name: what a forward pass overwrote, which its recomputation must see again.
  std::map<int64_t, std::map<std::string, at::Tensor>> earlier_buffers_;
};

}  // namespace baton::modules
