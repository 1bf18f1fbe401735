#pragma once

// The kinds of value that a key can hold, and how each is read, written and described.

#include <baton/config.h>

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "configs/reading/setting.h"

namespace baton {

// Bounds a number, each number of a list, or (from below) the length of a string.
struct Range {
  static constexpr double kNone = std::numeric_limits<double>::infinity();
  double low = -kNone;
  double high = kNone;
  bool above_low = false;   // `low` itself is excluded.
  bool below_high = false;  // `high` itself is excluded.

  bool holds(double x) const {
    return (above_low ? x > low : x >= low) && (below_high ? x < high : x <= high);
  }
};

// The upper limits lie far above real use. They keep products of sizes inside 64 bits and values inside fp32.
inline constexpr Range kSize{1, 1 << 24};
inline constexpr Range kSteps{0, 1e12};
inline constexpr Range kPositiveSteps{1, 1e12};
inline constexpr Range kNonNegative{0, 1e12};
inline constexpr Range kPositive{.low = 0, .high = 1e12, .above_low = true};
inline constexpr Range kUnit{0, 1};
inline constexpr Range kBelowOne{.low = 0, .high = 1, .below_high = true};
inline constexpr Range kNonEmpty{.low = 1};

// One of `names`, in any case.
struct Choice {
  std::span<const std::string_view> names;
  std::function<std::string_view()> get;
  std::function<void(size_t)> set;
};

template <typename Enum>
Choice choice(Enum& value, std::span<const std::string_view> names) {
  return {names, [&value, names] { return names[static_cast<size_t>(value)]; },
          [&value](size_t index) { value = static_cast<Enum>(index); }};
}

inline Choice choice(std::string& value, std::span<const std::string_view> names) {
  return {names, [&value] { return std::string_view(value); },
          [&value, names](size_t index) { value = names[index]; }};
}

struct Betas {
  double* first;
  double* second;
};

// `fp16.enabled` or `bf16.enabled`. Only bf16 can be "auto", and that yields to fp16.
struct PrecisionSwitch {
  Precision* precision;
  Precision when_on;
};

// A number of bytes, or a size such as "4GB". The field's 0 means unset, so a stated 0 is kept as 1.
struct ByteLimit {
  int64_t* bytes;
};

using OptimizerGroups = std::vector<OptimizerConfig::Group>;

using Field =
    std::variant<bool*, int64_t*, uint64_t*, double*, std::string*, Choice, Betas, PrecisionSwitch, ByteLimit,
                 std::optional<bool>*, std::vector<int64_t>*, std::vector<double>*, std::vector<std::string>*,
                 std::vector<DataSource>*, OptimizerGroups*, PartitionConfig*>;

// Stores the value of `setting` in `field`, or throws an InputError that says what was expected.
void read_field(const Setting& setting, const Field& field, const Range& range = {});

template <typename T>
T value_of(const Setting& setting, const Range& range = {}) {
  T value{};
  read_field(setting, &value, range);
  return value;
}

std::string field_json(const Field& field);

// "an integer from 1 to 65536"
std::string describe_field(const Field& field, const Range& range);

// The members of a JSON Schema for the field, without their braces.
std::string field_schema(const Field& field, const Range& range);

// Whether the word "auto" is one of the field's own values.
bool has_auto_value(const Field& field);

}  // namespace baton
