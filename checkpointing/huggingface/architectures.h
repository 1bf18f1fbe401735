#pragma once

// What Baton knows of each architecture in Hugging Face transformers. One table serves import and export.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "checkpointing/shape.h"
#include <baton/model_config.h>

namespace baton {

// A key of config.json. One that governs several fields is listed for each, and written from the first.
struct HfKey {
  std::string_view name;
  std::variant<int64_t ModelConfig::*, double ModelConfig::*, bool ModelConfig::*, Activation ModelConfig::*,
               int64_t MoeConfig::*, double MoeConfig::*>
      field;
  std::string_view alias = {};  // Read if `name` is absent.
};

// A norm, embedding or linear layer, with its weight and its bias if it has one.
struct HfModule {
  enum class Rows { All, Query, Key, Value, FirstHalf, SecondHalf };
  enum class Order {
    Same,
    Transposed,  // The weight is [in, out].
    ByHead,      // Rows are [heads, 3, head_dim], where Baton's are [3, heads, head_dim].
  };

  std::string_view own;  // "{}" stands for the block's number, in both names; a second, for an expert's.
  std::string_view name;
  Order order = Order::Same;
  Rows rows = Rows::All;  // Its part of Baton's tensor, or of the expert's matrix in it.
};

// Another name under which one of Baton's tensors may be stored, whole and as it is. Only import knows it.
struct HfAlternative {
  std::string_view own;
  std::string_view name;
};

struct HfArchitecture {
  std::string_view model_type;
  std::string_view class_name;
  ModelConfig defaults;  // Of an empty config.json. A size of 0 follows from the others.
  std::vector<HfKey> keys;
  std::string_view prefix;  // Before every name but the head's; a model saved without its head omits it.
  std::string_view head;
  std::vector<HfModule> modules;
  std::vector<std::string_view> buffers;  // The endings of stored tensors that are no weights.
  std::vector<HfAlternative> alternatives;
};

std::span<const HfArchitecture> hf_architectures();

// Null if there is none.
const HfArchitecture* find_hf_architecture(std::string_view model_type);

// A tensor as transformers saves it. Seen as [outer, inner, run], it holds the elements that Baton's tensor
// `own` has from `own_offset` on as [inner, outer, run]. That one swap covers every Order.
struct HfTensor {
  std::string name;
  TensorShape shape;
  std::string own;
  int64_t own_offset = 0;
  int64_t outer = 1;
  int64_t inner = 1;
  int64_t run = 0;
};

// Every weight of a model that the architecture can express. The parts of one `own` are adjacent.
std::vector<HfTensor> hf_tensors(const HfArchitecture& architecture, const ModelConfig& model);

}  // namespace baton
