#pragma once

// A family as Hugging Face transformers knows it. checkpointing/huggingface/ imports and exports from this
// description, and itself handles what all families share: rotary scaling, `layer_types`, activations' names
// and dtypes.

#include <baton/model_config.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>
#include <vector>

#include "configs/models/tensor_names.h"

namespace baton {

// A key of config.json that holds the value of one of Baton's fields. A key that sets several fields is
// listed once for each, and export writes it from the first.
struct HfKey {
  using Field = std::variant<int64_t ModelConfig::*, double ModelConfig::*, bool ModelConfig::*,
                             Activation ModelConfig::*, int64_t MoeConfig::*, double MoeConfig::*,
                             bool MoeConfig::*, int64_t SlidingWindow::*>;

  std::string_view name;
  Field field;
  std::string_view alias = {};  // Import reads this key if `name` is absent.
  bool null_is_zero = false;    // Otherwise a null means the default, as an absent key does.
};

// A key whose null turns a setting off, or has it follow from the others.
inline HfKey nullable_key(std::string_view name, HfKey::Field field) { return {name, field, {}, true}; }

// A config.json that is being imported. `read` leaves the field unchanged if the key is absent or null, and
// throws InputError if the value has the wrong type or range.
class HfConfigReader {
 public:
  virtual ~HfConfigReader() = default;

  virtual bool has(std::string_view key) const = 0;  // With a value other than null.
  virtual void read(std::string_view key, int64_t& field, int64_t least) const = 0;
  virtual void read(std::string_view key, double& field) const = 0;  // 0 or more.
  virtual void read(std::string_view key, bool& field) const = 0;
  virtual void read(std::string_view key, std::vector<int64_t>& field) const = 0;  // Each 0 or more.

  // Each says "FILE: KEY is VALUE; WHY", in an InputError or in a notice.
  [[noreturn]] virtual void refuse(std::string_view key, std::string_view why) const = 0;
  virtual void notice(std::string_view key, std::string_view why) const = 0;
};

struct HfSetting {
  std::string_view key;
  std::variant<int64_t, double, bool, std::vector<int64_t>> value;
};

// What an architecture's rotary embedding can do, beyond one base and one scaling for the whole of each head.
struct HfRotary {
  bool partial = false;
  bool only_longrope = false;  // It has no other scaling, and takes "su" and "yarn" as names of that one.
  bool by_layer_type = false;  // Layers with a sliding window have their own base and scaling.
};

// A model for text and images that has this architecture inside it, under `text_config`.
struct HfMultimodal {
  struct Renaming {
    std::string_view from;
    std::string_view to;
  };

  std::string_view model_type;
  std::vector<Renaming> prefixes;  // Of the language model's tensors. The first that matches applies.
  std::vector<std::string_view> other_parts;  // Import skips the tensors whose names start so.
};

struct HfArchitecture {
  // Whether `layer_types` can say which layers have the sliding window.
  enum class LayerTypes { Never, IfMixed, Always };

  std::string_view class_name;
  ModelConfig defaults;  // The model that an empty config.json means. A size of 0 follows from the others.
  std::vector<HfKey> keys;
  TensorNames tensors;
  HfRotary rotary;
  LayerTypes layer_types = LayerTypes::Never;
  bool heads_divide_hidden_size = true;  // transformers insists on it, whatever head_dim is.
  bool has_padding_id = false;           // `pad_token_id` gives ModelConfig::padding_id.
  std::optional<HfMultimodal> multimodal;

  // Optional, for settings that are more than one field's value. Each runs after `keys` have been handled.
  void (*read_other_keys)(const HfConfigReader& config, ModelConfig& model) = nullptr;
  std::vector<HfSetting> (*write_other_keys)(const ModelConfig& model) = nullptr;

  void remove_key(std::string_view name) {
    std::erase_if(keys, [&](const HfKey& key) { return key.name == name; });
  }
};

}  // namespace baton
