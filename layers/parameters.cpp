#include "layers/parameters.h"

#include <cmath>

namespace baton::layers {
namespace {

using Kind = Initializer::Kind;

// That of torch.nn.Linear.
Initializer torch_default(int64_t inputs) {
  return {Kind::Uniform, 1 / std::sqrt(static_cast<double>(inputs))};
}

Initializer initializer(const ModelConfig& model, InitMethod method, int64_t inputs) {
  const auto hidden = static_cast<double>(model.hidden_size);
  const auto layers = static_cast<double>(model.num_layers);
  switch (method) {
    case InitMethod::Normal:
      return {Kind::Normal, model.init_std};
    case InitMethod::ScaledNormal:  // GPT-2's, for the 2L projections that add to the residual stream.
      return {Kind::Normal, model.init_std / std::sqrt(2 * layers)};
    case InitMethod::Small:  // Nguyen and Salazar, 2019.
      return {Kind::Normal, std::sqrt(2 / (5 * hidden))};
    case InitMethod::Wang:  // GPT-J's, for the same projections.
      return {Kind::Normal, 2 / (layers * std::sqrt(hidden))};
    case InitMethod::Uniform:
      return {Kind::Uniform, model.init_range};
    case InitMethod::Zero:
      return {Kind::Constant, 0};
    case InitMethod::Torch:
      break;
  }
  return torch_default(inputs);
}

}  // namespace

ParameterSpec matrix_spec(const ModelConfig& model, const std::string& name, int64_t rows, int64_t columns,
                          InitMethod method) {
  return {
      .name = name + ".weight", .shape = {rows, columns}, .initializer = initializer(model, method, columns)};
}

ParameterSpec bias_spec(const std::string& name, int64_t rows, int64_t columns, InitMethod method) {
  ParameterSpec spec = filled_spec(name + ".bias", rows, 0);
  if (method == InitMethod::Torch) spec.initializer = torch_default(columns);
  return spec;
}

ParameterSpec filled_spec(const std::string& name, int64_t size, double value) {
  return {.name = name, .shape = {size}, .initializer = {Kind::Constant, value}, .decays = false};
}

ParameterSpec hidden_matrix(ParameterSpec spec) {
  spec.hidden_matrix = true;
  return spec;
}

ParameterSpec vocab_parallel(ParameterSpec spec) {
  spec.split = TensorSplit{};
  return spec;
}

ParameterSpec token_table_spec(const ModelConfig& model) {
  return vocab_parallel(matrix_spec(model, "embedding.tokens", model.vocab_size, model.hidden_size,
                                    model.embedding_init_method));
}

}  // namespace baton::layers
