#pragma once

// What a GGUF export needs of a tokenizer.json with a BPE model.

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/error.h"
#include "checkpointing/json.h"

namespace baton::gguf {

// The values are llama.cpp's. It finds Unknown, Control and UserDefined tokens in the text as it stands, and
// prints nothing for Unused ones.
enum class TokenType : int32_t { Normal = 1, Unknown, Control, UserDefined, Unused, Byte };

struct VocabularyEntry {
  std::string text;
  TokenType type = TokenType::Unused;

  // The flags of an added token.
  bool is_added = false;
  bool is_special = false;
  bool is_normalized = false;
  bool single_word = false;
  bool lstrip = false;
  bool rstrip = false;
};

struct MergeRule {
  int32_t left = 0;
  int32_t right = 0;
  int32_t result = 0;
};

// Where the merges lead when they are applied to a token's own characters.
struct MergeOutcome {
  int64_t pieces = 0;
  int64_t last_rank = -1;  // That of the last merge that was applied, if any.
};

struct BpeFile {
  // Throws InputError for a model of another kind.
  explicit BpeFile(const std::string& text);

  // Never merges a piece with a next one that starts with `word_start`, unless that is empty.
  MergeOutcome apply_merges(std::string_view token, std::string_view word_start = {}) const;

  // With every "Sequence" opened.
  std::vector<Json> normalizers;
  std::vector<Json> pre_tokenizers;

  std::vector<VocabularyEntry> tokens;  // By id.
  std::unordered_map<std::string, int32_t> ids;
  std::vector<MergeRule> merges;  // By rank.
  std::string unknown_token;
  bool byte_fallback = false;
  bool ignore_merges = false;

 private:
  void read_merges(const Json& list);
  void read_added_tokens(const Json& list);

  std::unordered_map<uint64_t, int32_t> ranks_;  // By the ids of the left and the right.
};

// Whether a step or a token has this flag set. A flag that is absent or null is `otherwise`.
bool has_flag(const Json& object, const char* key, bool otherwise = false);

// Throws the InputError for a tokenizer that llama.cpp cannot be given.
[[noreturn]] void refuse_tokenizer(std::string_view why);

}  // namespace baton::gguf
