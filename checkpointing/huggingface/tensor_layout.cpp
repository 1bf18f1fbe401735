#include "checkpointing/huggingface/tensor_layout.h"

#include <algorithm>
#include <tuple>

namespace baton {

namespace {

using Layout = ModuleName::Layout;
using Rows = ModuleName::Rows;

// Narrows `tensor`, which comes in as a whole matrix of Baton's, to the module's rows and layout.
HfTensor arrange(const ModuleName& module, const ModelConfig& model, HfTensor tensor) {
  const int64_t width = count_elements(tensor.shape) / tensor.shape.front();
  const auto [first, rows] = range_of(module.rows, tensor.shape.front(), model);
  tensor.shape.front() = rows;
  tensor.baton_offset += first * width;
  if (module.layout == Layout::Transposed && tensor.shape.size() == 2) {
    tensor.shape = {width, rows};
    tensor.outer = width;
    tensor.inner = rows;
  } else if (module.layout == Layout::ByHead) {
    tensor.outer = model.num_attention_heads;
    tensor.inner = 3;
  }
  tensor.chunk = rows * width / (tensor.outer * tensor.inner);
  return tensor;
}

}  // namespace

std::pair<int64_t, int64_t> range_of(Rows rows, int64_t total, const ModelConfig& model) {
  const int64_t keys = model.num_kv_heads * model.head_dim;
  switch (rows) {
    case Rows::Query:
      return {0, total - 2 * keys};
    case Rows::Key:
      return {total - 2 * keys, keys};
    case Rows::Value:
      return {total - keys, keys};
    case Rows::FirstHalf:
      return {0, total / 2};
    case Rows::SecondHalf:
      return {total / 2, total / 2};
    default:
      return {0, total};
  }
}

std::vector<HfTensor> hf_tensors(const TensorNames& names, const ModelConfig& model,
                                 const TensorShapes& shapes) {
  std::vector<HfTensor> tensors;
  const auto add = [&](const ModuleName& module, int64_t block, const char* kind) {
    const std::string baton_name = fmt::format(fmt::runtime(module.baton_name), block) + kind;
    if (!shapes.contains(baton_name)) return;
    TensorShape shape = shapes.at(baton_name);
    const bool stacked = baton_name.find(".experts.") != std::string::npos;
    if (stacked) shape.erase(shape.begin());
    for (int64_t expert = 0; expert < (stacked ? model.moe.num_experts : 1); ++expert) {
      const std::string name =
          std::string(names.prefix) + fmt::format(fmt::runtime(module.name), block, expert) + kind;
      tensors.push_back(arrange(module, model, {name, shape, baton_name, expert * count_elements(shape)}));
    }
  };
  for (const ModuleName& module : names.modules) {
    const int64_t copies = module.baton_name.starts_with("blocks.") ? model.num_layers : 1;
    for (int64_t block = 0; block < copies; ++block) {
      for (const char* kind : {".weight", ".bias"}) add(module, block, kind);
    }
  }
  if (const auto head = shapes.find(kHeadWeight); head != shapes.end())
    tensors.push_back(arrange({}, model, {std::string(names.head), head->second, head->first}));
  std::ranges::sort(tensors, {}, [](const HfTensor& t) { return std::tie(t.baton_name, t.baton_offset); });
  return tensors;
}

}  // namespace baton
