#pragma once

// Splitting text into the words within which BPE merges.

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/tokenizers/regex.h"
#include "data/tokenizers/rewritten_text.h"

namespace baton {

inline constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kLlama3Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// One step of pre-tokenization, applied to each piece that the step before it made.
struct SplitRule {
  enum class Kind {
    EachDigit,    // Every digit stands alone.
    DigitRuns,    // Every run of digits stands alone.
    PrefixSpace,  // A piece that does not start with a space gets one.
    Gpt2,         // The two well-known patterns have scanners of their own,
    Llama3,       //
    Pattern,      // and any other goes to PCRE2.
  };

  // Each match of `pattern` is a piece, and so is the text between two matches.
  static SplitRule isolating(std::string_view pattern);

  Kind kind;
  std::string pattern;
  std::optional<Regex> regex;
};

// Whether any text with these two characters side by side has the same words when it is cut between them.
bool always_splits(const std::vector<SplitRule>& rules, char32_t before, char32_t after);

// One for each thread. `rules` must outlive it.
class PreTokenizer {
 public:
  using Emit = std::function<void(std::string_view word)>;

  PreTokenizer(const std::vector<SplitRule>& rules, Emit emit);

  void split(std::string_view text) { split(0, text); }

  // The part of the text that a part of the word being emitted stands for.
  std::string_view origin(std::string_view part) const { return prefixed_.origin(part); }

 private:
  void split(size_t rule, std::string_view text);
  void split_by_regex(size_t rule, std::string_view text);

  const std::vector<SplitRule>& rules_;
  Emit emit_;
  std::vector<std::optional<RegexMatcher>> matchers_;  // By rule.
  RewrittenText prefixed_;
};

}  // namespace baton
