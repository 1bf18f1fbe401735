#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>

namespace baton::modules {

// Records the tensors of the modules that were made only to describe a list of layers. Those modules are
// destroyed at once, so a tensor that is seen a second time must be one that the program itself holds. This
// is how shared parameters are detected.
class ParameterRegistry {
 public:
  void add_parameter(const std::string& name, const at::Tensor& tensor);
  void add_buffer(const at::Tensor& tensor);

  bool knows(const at::Tensor& tensor) const { return seen_.contains(tensor.unsafeGetTensorImpl()); }

  // The name under which a parameter's tensor was first added; otherwise `name` itself.
  std::string first_name(const std::string& name) const;

  // A hash of a parameter's initial value; 0 if no module has it.
  size_t fingerprint(const std::string& name) const;

 private:
  struct Seen {
    // A weak pointer stops another tensor from reusing the address, without keeping the values alive.
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> tensor;
    std::string name;  // Empty for a buffer.
  };
  struct Named {
    std::string first_name;
    size_t fingerprint = 0;
  };

  Seen& see(const at::Tensor& tensor);

  std::map<const c10::TensorImpl*, Seen> seen_;
  std::map<std::string, Named> parameters_;
};

}  // namespace baton::modules
