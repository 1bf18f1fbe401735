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
inline constexpr std::string_view kQwenPattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// One step of pre-tokenization, applied to each piece that the step before it made.
struct SplitRule {
  // Fingerprints hold these numbers, so a new kind goes last.
  enum class Kind {
    EachDigit,    // Every digit stands alone.
    DigitRuns,    // Every run of digits stands alone.
    PrefixSpace,  // A piece that does not start with a space gets one.
    Gpt2,         // This pattern has a scanner of its own,
    Llama3,       // and so has this.
    Pattern,      // Any pattern without a scanner goes to PCRE2.
    Qwen,         // Llama-3's scanner, with one digit to a piece.
    CutBefore,    // A piece starts at each `pattern`, which is plain text,
    CutAfter,     // or ends with it.
    Metaspace,    // `pattern` takes the place of each space.
  };

  // Which pieces Metaspace puts its character before, unless they start with it.
  enum class Prepend { Never, First, Always };

  // Each match of `pattern` is a piece, and so is the text between two matches.
  static SplitRule isolating(std::string_view pattern);

  Kind kind;
  std::string pattern;
  std::optional<Regex> regex;
  Prepend prepend = Prepend::Never;
};

// What the rules do to any text in which two characters stand side by side.
enum class Boundary {
  Always,   // The text has the same words when it is cut between them.
  Never,    // They are in one word, and a cut between them changes no other word.
  Unknown,  // A cut may change the words.
};

// Also changes `before` and `after` to what they become in the words.
Boundary boundary_between(const std::vector<SplitRule>& rules, char32_t& before, char32_t& after);

// One for each thread. `rules` must outlive it.
class PreTokenizer {
 public:
  using Emit = std::function<void(std::string_view word)>;

  // Where a text lies in its document.
  enum class Place { Start, Later, AfterCut };

  PreTokenizer(const std::vector<SplitRule>& rules, Emit emit);

  void split(std::string_view text, Place place = Place::Start);

  // The part of the text that a part of the word being emitted stands for.
  std::string_view origin(std::string_view part) const { return origin_through(rewritten_, part); }

 private:
  void split(size_t rule, std::string_view text);
  void split_by_regex(size_t rule, std::string_view text);
  void split_at_text(size_t rule, std::string_view text);
  std::string_view mark_spaces(size_t rule, std::string_view text);

  const std::vector<SplitRule>& rules_;
  Emit emit_;
  std::vector<std::optional<RegexMatcher>> matchers_;  // By rule.
  std::vector<RewrittenText> rewritten_;               // By rule.
  // Of the call in progress.
  std::string_view text_;
  Place place_ = Place::Start;
};

}  // namespace baton
