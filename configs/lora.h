#pragma once

// Which modules of a model LoRA adapts, and which it trains whole. A config names them as transformers does,
// and as in `peft`, a name stands for every module whose full name ends with it.

#include <baton/model_config.h>

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "configs/models/tensor_names.h"

namespace baton {

inline constexpr int64_t kMaxLoraRank = 1 << 16;
inline constexpr std::string_view kAllLinear = "all-linear";

// One module of the model as transformers has it. Several may be parts of one fused linear layer of Baton's.
struct NamedModule {
  std::string name;        // Such as "model.layers.3.self_attn.q_proj".
  std::string baton_name;  // Such as "blocks.3.attention.qkv".
  ModuleName::Layout layout = ModuleName::Layout::Same;
  ModuleName::Rows rows = ModuleName::Rows::All;
  bool is_adaptable = false;  // It is a linear layer of a block, and no expert.
  int64_t block = -1;

  std::string short_name() const { return name.substr(name.rfind('.') + 1); }

  // The names of its adapter's two matrices in a checkpoint, such as "blocks.3.attention.qkv.query.lora_A".
  std::string lora_a() const;
  std::string lora_b() const;
};

// A family that transformers lacks has the names of GPT-NeoX.
const TensorNames& module_names(const ModelConfig& model);

// Experts and their routers are left out.
std::vector<NamedModule> named_modules(const ModelConfig& model);

// Whether `name` is the module's full name, or its last parts. A target may also be all-linear.
bool names_module(std::string_view module, std::string_view name);
bool is_target(std::string_view module, std::string_view name);

// Names that stand for exactly the `chosen` ones of `modules`: short ones where those would match no other.
std::vector<std::string> shortest_names(const std::vector<NamedModule>& modules,
                                        const std::set<std::string>& chosen);

inline ModelConfig without_lora(ModelConfig model) {
  model.lora = {};
  return model;
}

bool is_adapter_tensor(std::string_view name);

// What `model.lora` asks for. It is empty if LoRA is off.
struct LoraModules {
  explicit LoraModules(const ModelConfig& model);

  std::vector<NamedModule> adapted;
  std::set<std::string, std::less<>> trained_whole;  // By Baton's names.

  // Whether a run with LoRA trains the parameter of this name, and so has it in its checkpoints.
  bool trains(std::string_view parameter) const;

  // Whether it is one of the blocks' frozen matrices, and lora.base_dtype holds those in NF4.
  bool quantizes(std::string_view parameter) const;

 private:
  bool has_nf4_;
};

}  // namespace baton
