#pragma once

#include <string>
#include <string_view>

#include "base/error.h"

namespace baton {

// One value that the user wrote, or that a dialect implies.
struct Setting {
  std::string key;       // Dotted: "optimizer.params.lr".
  std::string json;      // Compact, with whole numbers written as integers, so equal values have equal text.
  std::string origin;    // A file's name, or "--set".
  std::string spelling;  // The key as it was written, before any translation.
  int layer = 0;         // The number of its file or override; the highest wins.
  bool implied = false;  // A dialect's default: it yields to anything stated and draws no message.

  // The start of a message: run.json: "model.num_layers"
  std::string where() const;

  // The advice to delete this setting, without a full stop.
  std::string removal() const;

  // The error for a value that is not what `expected` describes.
  InputError must_be(std::string_view expected, std::string_view advice = "") const;
};

// Whether the dotted `key` lies below `section`.
constexpr bool is_inside(std::string_view key, std::string_view section) {
  return key.size() > section.size() && key.starts_with(section) && key[section.size()] == '.';
}

}  // namespace baton
