#include "tests/configs/reading.h"

#include "base/wording.h"
#include "configs/changes.h"
#include "configs/keys/keys.h"
#include "configs/settings.h"
#include "configs/typing.h"

namespace baton::testing {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;

std::string Outcome::operator[](std::string_view key) const {
  Config copy = config;
  const Keys keys(copy);
  return keys.find(key) == nullptr ? "no such key" : keys.find(key)->json();
}

Outcome read(const std::vector<ConfigText>& files, const Strings& overrides,
             const std::optional<ModelConfig>& base) {
  Outcome outcome;
  try {
    outcome.config = type_settings(
        merge_layers(files, overrides), [&](const std::string& line) { outcome.notices += line + '\n'; },
        base, ModelSection::Required);
  } catch (const InputError& error) {
    outcome.error = error.what();
  }
  return outcome;
}

AssertionResult holds(const std::string& text, const Strings& parts) {
  for (const std::string& part : parts) {
    if (text.find(part) == std::string::npos)
      return AssertionFailure() << "no <" << part << "> in <" << text << ">";
  }
  return AssertionSuccess();
}

AssertionResult gives(const Outcome& outcome, std::string_view values) {
  if (!outcome.error.empty()) return AssertionFailure() << outcome.error;
  for (const std::string_view expected : split_at(values, ' ')) {
    const std::string key(expected.substr(0, expected.find('=')));
    std::string found = key + '=' + outcome[key];
    std::erase(found, '"');
    if (found != expected) return AssertionFailure() << found << " rather than " << expected;
  }
  return AssertionSuccess();
}

AssertionResult round_trips(const Config& config) {
  const std::string json = to_json(config);
  const Outcome again = read({{"config.json", json}});
  if (!again.error.empty() || !again.notices.empty())
    return AssertionFailure() << again.error << again.notices;
  if (again.config.model != config.model || to_json(again.config) != json ||
      !changes(config, again.config).empty()) {
    return AssertionFailure() << json << "came back as " << to_json(again.config);
  }
  return AssertionSuccess();
}

int64_t parameter_count(const ModelConfig& m) {
  const auto linear = [](int64_t in, int64_t out, bool bias) { return (in + (bias ? 1 : 0)) * out; };
  const int64_t h = m.hidden_size;
  const int64_t norm = m.norm == NormKind::LayerNorm ? 2 * h : h;
  const int64_t attention = linear(h, (m.num_attention_heads + 2 * m.num_kv_heads) * m.head_dim, m.qkv_bias) +
                            linear(m.num_attention_heads * m.head_dim, h, m.attention_output_bias);
  const int64_t mlp = linear(h, (is_gated(m.activation) ? 2 : 1) * m.intermediate_size, m.mlp_bias) +
                      linear(m.intermediate_size, h, m.mlp_bias);
  const int64_t embedding = (m.vocab_size + (m.positions == Positions::Learned ? m.max_positions : 0)) * h;
  const int64_t head =
      (m.final_norm ? norm : 0) + linear(m.tie_embeddings ? 0 : h, m.vocab_size, m.head_bias);
  return embedding + m.num_layers * (2 * norm + attention + mlp) + head;
}

}  // namespace baton::testing
