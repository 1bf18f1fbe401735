#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace baton {

// A pattern as tokenizer.json spells it, for Oniguruma, compiled by PCRE2. Threads may share one.
class Regex {
 public:
  // Throws InputError for a pattern that is malformed, or that the two libraries would read differently.
  explicit Regex(std::string_view pattern);

 private:
  friend class RegexMatcher;
  std::shared_ptr<pcre2_real_code_8> code_;
};

// Whether some `\p{...}` or `\P{...}` in the text names a script, such as Han.
bool has_script_property(std::string_view text);

// Searches with a Regex. Each thread needs its own.
class RegexMatcher {
 public:
  struct Match {
    size_t begin;
    size_t end;
  };

  explicit RegexMatcher(const Regex& regex);
  RegexMatcher(RegexMatcher&&) noexcept;
  ~RegexMatcher();

  // The first match at or after byte `from` of `text`, which must be UTF-8.
  std::optional<Match> find(std::string_view text, size_t from);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace baton
