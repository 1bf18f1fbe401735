#include "checkpointing/gguf/byte_level.h"

#include <algorithm>

#include "base/wording.h"

namespace baton::gguf {
namespace {

// The patterns, as tokenizer.json spells them.
constexpr std::string_view kEachDigit = R"(\p{N})";
constexpr std::string_view kGpt2 =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kLlama3 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekken =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
    R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kGpt4o =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

struct BuiltInRules {
  std::string_view name;
  std::vector<std::string_view> patterns;  // Each splits the pieces that the one before it made.
  bool ignore_merges = false;              // A word that is a token is taken whole.
  bool is_exact = true;                    // Otherwise llama.cpp knows the case of ASCII letters only.
};

const std::vector<BuiltInRules>& built_in_rules() {
  static const std::vector<BuiltInRules> rules{
      {.name = "gpt-2", .patterns = {kGpt2}},
      {.name = "smollm", .patterns = {kEachDigit, kGpt2}},
      {.name = "llama-bpe", .patterns = {kLlama3}, .ignore_merges = true},
      {.name = "dbrx", .patterns = {kLlama3}},
      {.name = "qwen2", .patterns = {kQwen2}},
      {.name = "tekken", .patterns = {kTekken}, .ignore_merges = true, .is_exact = false},
      {.name = "gpt-4o", .patterns = {kGpt4o}, .is_exact = false}};
  return rules;
}

std::vector<std::string> patterns_of(const BpeFile& file) {
  std::vector<std::string> patterns;
  for (const Json& step : file.pre_tokenizers) {
    const Json& type = step.at("type");
    if (type == "ByteLevel") {
      if (has_flag(step, "add_prefix_space", true))
        refuse_tokenizer("it sets add_prefix_space, which llama.cpp's byte-level BPE lacks");
      if (has_flag(step, "use_regex", true)) patterns.emplace_back(kGpt2);
    } else if (type == "Digits") {
      patterns.emplace_back(has_flag(step, "individual_digits") ? kEachDigit : R"(\p{N}+)");
    } else if (type == "Split" && step.at("pattern").contains("Regex") &&
               step.at("behavior") == (has_flag(step, "invert") ? "Removed" : "Isolated")) {
      patterns.push_back(step.at("pattern").at("Regex"));
    } else {
      refuse_tokenizer(fmt::format("it has the pre-tokenizer {}", quote(step)));
    }
  }
  return patterns;
}

// Only for such a token does it matter whether a word that is a token is taken whole.
const VocabularyEntry* token_beyond_merges(const BpeFile& file) {
  const auto token = std::ranges::find_if(file.tokens, [&](const VocabularyEntry& entry) {
    return entry.type == TokenType::Normal && file.apply_merges(entry.text).pieces > 1;
  });
  return token == file.tokens.end() ? nullptr : &*token;
}

const BuiltInRules& rules_of(const BpeFile& file) {
  const std::vector<std::string> patterns = patterns_of(file);
  if (file.merges.empty() && !file.ignore_merges) return built_in_rules().front();  // Each byte is a token.
  const BuiltInRules* nearest = nullptr;
  for (const BuiltInRules& rules : built_in_rules()) {
    if (!std::ranges::equal(rules.patterns, patterns)) continue;
    if (rules.ignore_merges == file.ignore_merges) return rules;
    nearest = &rules;
  }
  if (nearest == nullptr) {
    refuse_tokenizer(
        fmt::format("its pre-tokenizer splits text by {}, and llama.cpp must be given the rules of GPT-2, "
                    "SmolLM, Llama 3, Qwen2, Tekken or GPT-4o",
                    patterns.empty() ? "no pattern" : listed(patterns, "and then")));
  }
  if (const VocabularyEntry* token = token_beyond_merges(file)) {
    refuse_tokenizer(
        fmt::format("its ignore_merges is {}, unlike that of llama.cpp's \"{}\", which matters for {:?}",
                    file.ignore_merges, nearest->name, token->text));
  }
  return *nearest;
}

// Both `tokenizers` and llama.cpp drop a byte that has no token, but only the first can use an unk_token for
// it.
void require_no_unknown_bytes(const BpeFile& file) {
  constexpr int64_t kBytesOfUtf8 = 256 - 13;  // It never has C0, C1, or F5 and above.
  const auto is_byte = [](const VocabularyEntry& token) {
    return token.type == TokenType::Normal &&
           (token.text.size() == 1 || (token.text.size() == 2 && (token.text[1] & 0xC0) == 0x80));
  };
  if (file.ids.contains(file.unknown_token) && std::ranges::count_if(file.tokens, is_byte) < kBytesOfUtf8)
    refuse_tokenizer("it gives its unk_token for the bytes that it lacks, where llama.cpp gives nothing");
}

}  // namespace

bool is_byte_level(const BpeFile& file) {
  return std::ranges::any_of(file.pre_tokenizers,
                             [](const Json& step) { return step.at("type") == "ByteLevel"; });
}

Metadata byte_level_metadata(const BpeFile& file, std::vector<std::string>& notices) {
  if (!file.normalizers.empty())
    refuse_tokenizer(fmt::format("it has the normalizer {}", quote(file.normalizers[0])));
  require_no_unknown_bytes(file);
  const BuiltInRules& rules = rules_of(file);
  if (!rules.is_exact) {
    notices.push_back(
        fmt::format("llama.cpp's \"{}\" pattern knows the case of ASCII letters only, so it can split other "
                    "scripts elsewhere",
                    rules.name));
  }
  std::vector<std::string> merges;
  merges.reserve(file.merges.size());
  for (const MergeRule& rule : file.merges)
    merges.push_back(file.tokens[rule.left].text + " " + file.tokens[rule.right].text);
  return {{"tokenizer.ggml.model", "gpt2"},
          {"tokenizer.ggml.pre", std::string(rules.name)},
          {"tokenizer.ggml.merges", std::move(merges)}};
}

}  // namespace baton::gguf
