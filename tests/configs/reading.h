#pragma once

#include <baton/config.h>

#include <optional>
#include <string>
#include <vector>

#include "configs/merging.h"
#include "tests/support/support.h"

namespace baton::testing {

using Strings = std::vector<std::string>;

inline const ConfigText kTiny{
    "run.json",
    R"({"model": {"num_layers": 2, "hidden_size": 64, "num_attention_heads": 4, "seq_length": 16}})"};

struct Outcome {
  Config config;
  std::string notices;  // A line each.
  std::string error;    // The text of the InputError, if there was one.

  // The JSON value of a native key.
  std::string operator[](std::string_view key) const;
};

Outcome read(const std::vector<ConfigText>& files, const Strings& overrides = {},
             const std::optional<ModelConfig>& base = {});

::testing::AssertionResult holds(const std::string& text, const Strings& parts);

// Succeeds if there was no error, and each of the space-separated "key=JSON" of `values` is so.
::testing::AssertionResult gives(const Outcome& outcome, std::string_view values);

// Succeeds if `to_json` reads back to the same config without a notice.
::testing::AssertionResult round_trips(const Config& config);

// Counted from the architecture's definition, apart from the code that builds layers.
int64_t parameter_count(const ModelConfig& model);

}  // namespace baton::testing
