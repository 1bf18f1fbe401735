#pragma once

// Reads typed values from a config.json, or from an object inside it, and names the file and the key of any
// that is wrong.

#include <string>

#include "base/error.h"
#include "checkpointing/json.h"
#include "configs/models/hf_architecture.h"

namespace baton {

inline constexpr int64_t kMaxHfSize = int64_t{1} << 30;  // So that no tensor's element count can overflow.

class ConfigReader final : public HfConfigReader {
 public:
  // `where` starts each message. The reader only refers to `object`.
  ConfigReader(const Json& object, std::string where, Notify notify = {});

  const Json& object() const { return object_; }
  const Json* find(std::string_view key) const;  // Null if the key is absent or null.
  bool is_null(std::string_view key) const;
  ConfigReader section(std::string_view key) const;

  bool has(std::string_view key) const override { return find(key) != nullptr; }
  void read(std::string_view key, int64_t& field, int64_t least) const override;
  void read(std::string_view key, int64_t& field) const { read(key, field, 1); }
  void read(std::string_view key, double& field) const override;
  void read(std::string_view key, bool& field) const override;
  void read(std::string_view key, std::vector<int64_t>& field) const override;
  // `field` comes in holding the architecture's default, which tells whether its MLP is gated.
  void read(std::string_view key, Activation& field) const;

  [[noreturn]] void refuse(std::string_view key, std::string_view why) const override;
  void notice(std::string_view key, std::string_view why) const override;

 private:
  std::string remark(std::string_view key, std::string_view why) const;

  const Json& object_;
  std::string where_;
  Notify notify_;
};

// transformers' name for an activation. For a gated MLP it names only the function that is applied to the
// gate.
std::string_view hf_activation_name(Activation activation);

}  // namespace baton
