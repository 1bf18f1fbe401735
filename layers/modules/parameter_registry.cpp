#include "layers/modules/parameter_registry.h"

#include <string_view>

#include "layers/modules/autograd.h"

namespace baton::modules {

ParameterRegistry::Seen& ParameterRegistry::see(const at::Tensor& tensor) {
  Seen fresh{decltype(Seen::tensor)(tensor.getIntrusivePtr())};
  return seen_.try_emplace(tensor.unsafeGetTensorImpl(), std::move(fresh)).first->second;
}

void ParameterRegistry::add_parameter(const std::string& name, const at::Tensor& tensor) {
  Seen& seen = see(tensor);
  if (seen.name.empty()) seen.name = name;
  if (parameters_.contains(name)) return;
  const at::Tensor values = as_plain(tensor.cpu());
  const std::string_view bytes(static_cast<const char*>(values.const_data_ptr()), values.nbytes());
  parameters_[name] = {seen.name, std::hash<std::string_view>()(bytes)};
}

void ParameterRegistry::add_buffer(const at::Tensor& tensor) { see(tensor); }

std::string ParameterRegistry::first_name(const std::string& name) const {
  return parameters_.contains(name) ? parameters_.at(name).first_name : name;
}

size_t ParameterRegistry::fingerprint(const std::string& name) const {
  return parameters_.contains(name) ? parameters_.at(name).fingerprint : 0;
}

}  // namespace baton::modules
