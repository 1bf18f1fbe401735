#pragma once

// A family as Hugging Face transformers knows it. checkpointing/huggingface/ imports and exports from this
// description, and itself handles what all families share: rotary scaling, activations' names and dtypes.

#include <baton/model_config.h>

#include <cstdint>
#include <string_view>
#include <variant>
#include <vector>

#include "configs/models/tensor_names.h"

namespace baton {

// A key of config.json that holds the value of one of Baton's fields. A key that sets several fields is
// listed once for each, and export writes it from the first.
struct HfKey {
  using Field =
      std::variant<int64_t ModelConfig::*, double ModelConfig::*, bool ModelConfig::*,
                   Activation ModelConfig::*, int64_t MoeConfig::*, double MoeConfig::*, bool MoeConfig::*>;

  std::string_view name;
  Field field;
  std::string_view alias = {};  // Import reads this key if `name` is absent.
};

// A config.json that is being imported. `read` leaves the field unchanged if the key is absent or null, and
// throws InputError if the value has the wrong type or range.
class HfConfigReader {
 public:
  virtual ~HfConfigReader() = default;

  virtual void read(std::string_view key, int64_t& field) const = 0;  // 1 or more.
  virtual void read(std::string_view key, double& field) const = 0;   // 0 or more.
  virtual void read(std::string_view key, bool& field) const = 0;

  // Throws an InputError that reads "FILE: KEY is VALUE; WHY."
  [[noreturn]] virtual void refuse(std::string_view key, std::string_view why) const = 0;
};

struct HfSetting {
  std::string_view key;
  std::variant<int64_t, double, bool> value;
};

struct HfArchitecture {
  std::string_view class_name;
  ModelConfig defaults;  // The model that an empty config.json means. A size of 0 follows from the others.
  std::vector<HfKey> keys;
  TensorNames tensors;

  // Optional, for settings that are more than one field's value. Each runs after `keys` have been handled.
  void (*read_other_keys)(const HfConfigReader& config, ModelConfig& model) = nullptr;
  std::vector<HfSetting> (*write_other_keys)(const ModelConfig& model) = nullptr;
};

}  // namespace baton
