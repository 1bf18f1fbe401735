#pragma once

// Every native key is declared once, in the `*_keys.cpp` files here. Reading, suggestions, `to_json`,
// `changes`, the JSON Schema and the reference page all walk that one table.

#include <string>
#include <string_view>
#include <vector>

#include "configs/changes.h"
#include "configs/keys/field.h"

namespace baton {

// A key has an effect only while its conditions hold.
struct Condition {
  bool holds = true;
  std::string text;     // "model.positions is rotary"
  bool strict = false;  // If it fails, stating the key is an error and not just a notice.
};

// A key, bound to its field in one Config. Its default is the field's value before anything is read.
struct Key {
  std::string_view name;
  Field field;
  Change::Effect effect = Change::Effect::Neutral;
  std::string_view help;
  Range range;
  std::string_view default_text;  // In words, where the default is derived.
  std::vector<Condition> conditions;

  Key& within(const Range& bounds);
  Key& by_default(std::string_view text);
  Key& only_if(const Condition& condition);

  // The first condition that fails, or null.
  const Condition* unmet() const;

  // The field's value; "null" if it is empty, or a 0 or -1 that the range excludes.
  std::string json() const;
};

class Keys {
 public:
  // Points into `config`, and evaluates conditions and effects on it as it is now.
  explicit Keys(Config& config);

  Key& add(std::string_view name, Field field, Change::Effect effect, std::string_view help);

  const Key* find(std::string_view name) const;
  const Key& operator[](size_t index) const { return keys_[index]; }
  size_t size() const { return keys_.size(); }
  auto begin() const { return keys_.begin(); }
  auto end() const { return keys_.end(); }

 private:
  std::vector<Key> keys_;
};

void add_model_keys(ModelConfig& model, Keys& keys);
void add_lora_keys(LoraConfig& lora, Keys& keys);
void add_run_keys(Config& config, Keys& keys);
void add_optimizer_keys(Config& config, Keys& keys);
void add_layout_keys(Config& config, Keys& keys);
void add_job_keys(Config& config, Keys& keys);

// The defaults that `optimizer.type` stands for.
OptimizerConfig optimizer_defaults(OptimizerType type);

// The default learning rate under `init_from`. The usual one would undo much of what the model has learnt.
double fine_tuning_rate(OptimizerType type);
inline constexpr double kLoraRateFactor = 4;  // An adapter starts at zero, and needs larger steps.

}  // namespace baton
