#pragma once

#include <torch/csrc/autograd/variable.h>

#include <map>
#include <string>
#include <vector>

#include <baton/module.h>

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

// Lends the engine's tensors to a module, one pass at a time.
class ParameterBinder {
 public:
  // Takes them back when it ends.
  class Binding {
   public:
    Binding(ParameterBinder& binder, const MicroBatch& batch);  // For a forward pass.
    Binding(ParameterBinder& binder,
         const Tensors& buffers);  // For a backward pass, with its forward pass's `buffers()`.
    ~Binding();
    Binding(const Binding&) = delete;
    Binding& operator=(const Binding&) = delete;

   private:
    ParameterBinder& binder_;
  };

  // Frees the module's own values, but for those that the program holds too and must find as they were.
  ParameterBinder(std::vector<Member> members, const std::vector<const Parameter*>& held, const ParameterRegistry& registry,
         const Config& config);

  // The buffers as they are now, which is how the graph of this pass needs them, whatever later passes do.
  Tensors buffers() const;

  // A parameter that the module has written to during this loan, or null.
  const Member* changed_parameter() const;

  // During a loan, the module changes only copies of the buffers. This makes the changes last.
  void keep_buffers(const MicroBatch& batch);

  // The micro-batch will not be recomputed any more.
  void forget(const MicroBatch& batch) { earlier_buffers_.erase(batch.first_sample); }

  // The module's tensors that are to be trained, and where their gradients go.
  std::vector<std::pair<at::Tensor, at::Tensor>> trained() const;

 private:
  struct Bound {
    Member member;
    const Parameter* held = nullptr;
    at::ScalarType dtype = at::kFloat;  // In which the module computes with it.
    at::Tensor at_rest;
    int64_t version = 0;  // Autograd's count of writes, as the loan began.

    // Where the graphs in flight end. The tensor forgets it with every change of dtype or device.
    decltype(torch::autograd::impl::grad_accumulator(at_rest)) accumulator;

    void bind(const at::Tensor& value);
  };

  std::vector<Bound> bound_;
  bool may_recompute_;

  // By first sample and name: what a forward pass overwrote, which its recomputation must see again.
  std::map<int64_t, std::map<std::string, at::Tensor>> earlier_buffers_;
};

}  // namespace baton::modules
