// Pre-tokenization splits text into words, and BPE never merges across two of them. A tokenizer.json gives
// the split as a regular expression. Those of GPT-2 and Llama-3 have scanners written for them here, which
// give the same pieces faster. Any other goes to PCRE2.

#include "data/tokenizers/pre_tokenizer.h"

#include <utility>

#include "data/tokenizers/unicode.h"

namespace baton {
namespace {

using Kind = SplitRule::Kind;
using enum CharClass;

// Each function named ..._length measures the first piece of a text that is not empty.

bool is_newline(char32_t code) { return code == '\r' || code == '\n'; }

// 's|'t|'re|'ve|'m|'ll|'d, or 0.
size_t contraction_length(std::string_view text, bool ignore_case) {
  if (text.size() < 2 || text[0] != '\'') return 0;
  if (ignore_case && text.starts_with("'\u017F")) return 3;  // The long s folds to s.
  const auto letter = [&](size_t at) {
    const char c = at < text.size() ? text[at] : '\0';
    return ignore_case && c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
  };
  const int first = letter(1);
  if (first == 's' || first == 't' || first == 'm' || first == 'd') return 2;
  if (first == 'r' || first == 'v') return letter(2) == 'e' ? 3 : 0;
  return first == 'l' && letter(2) == 'l' ? 3 : 0;
}

// \s+(?!\S)|\s+, given the length of the white space: its last character is left to the word after it.
size_t space_length(std::string_view text, size_t run) {
  if (run == text.size()) return run;
  const size_t last = last_character(text.substr(0, run)).size;
  return last == run ? run : run - last;
}

size_t gpt2_length(std::string_view text) {
  if (const size_t length = contraction_length(text, false)) return length;
  const size_t start = text[0] == ' ' && text.size() > 1 ? 1 : 0;
  const CharClass kind = class_of(first_character(text.substr(start)).code);
  const size_t end = skip_class(text, start, kind);
  return kind == Space ? space_length(text, end) : end;
}

size_t llama3_length(std::string_view text) {
  if (const size_t length = contraction_length(text, true)) return length;
  const Character first = first_character(text);
  const CharClass kind = class_of(first.code);
  size_t end = first.size;
  if (kind == Number) {
    for (int digits = 1; digits < 3 && end < text.size(); ++digits) {
      const Character next = first_character(text.substr(end));
      if (class_of(next.code) != Number) break;
      end += next.size;
    }
    return end;
  }
  if (!is_newline(first.code)) {
    end = skip_class(text, end, Letter);
    if (kind == Letter || end > first.size) return end;
  }
  if (kind == Other || first.code == ' ') {
    end = skip_class(text, end, Other);
    if (kind == Other || end > first.size) {
      while (end < text.size() && is_newline(text[end])) ++end;
      return end;
    }
  }
  end = skip_class(text, end, Space);
  const size_t newline = text.substr(0, end).find_last_of("\r\n");
  return newline == std::string_view::npos ? space_length(text, end) : newline + 1;
}

size_t digits_length(std::string_view text, bool each) {
  const Character first = first_character(text);
  if (class_of(first.code) == Number) return each ? first.size : skip_class(text, 0, Number);
  size_t end = first.size;
  while (end < text.size()) {
    const Character next = first_character(text.substr(end));
    if (class_of(next.code) == Number) break;
    end += next.size;
  }
  return end;
}

}  // namespace

SplitRule SplitRule::isolating(std::string_view pattern) {
  if (pattern == kGpt2Pattern) return {Kind::Gpt2};
  if (pattern == kLlama3Pattern) return {Kind::Llama3};
  return {Kind::Pattern, std::string(pattern), Regex(pattern)};
}

bool always_splits(const std::vector<SplitRule>& rules, char32_t before, char32_t after) {
  const CharClass left = class_of(before);
  const CharClass right = class_of(after);
  // After a pattern, no later rule can make a cut safe: a cut inside one of its pieces could change the
  // pieces around it.
  for (const SplitRule& rule : rules) {
    switch (rule.kind) {
      case Kind::EachDigit:
        if (left == Number || right == Number) return true;
        break;
      case Kind::DigitRuns:
        if ((left == Number) != (right == Number)) return true;
        break;
      case Kind::PrefixSpace:
        if (after != ' ') return false;
        break;
      case Kind::Gpt2:
        return left != Space && left != right && !(before == '\'' && right == Letter);
      case Kind::Llama3:
        if (left == Space) return is_newline(before) && right != Space;
        if (left == Other) return right == Number || (right == Space && !is_newline(after));
        return left != right;
      case Kind::Pattern:
        return false;
    }
  }
  return false;
}

PreTokenizer::PreTokenizer(const std::vector<SplitRule>& rules, Emit emit)
    : rules_(rules), emit_(std::move(emit)), matchers_(rules.size()) {
  for (size_t i = 0; i < rules.size(); ++i) {
    if (rules[i].regex) matchers_[i].emplace(*rules[i].regex);
  }
}

void PreTokenizer::split(size_t rule, std::string_view text) {
  if (text.empty()) return;
  if (rule == rules_.size()) return emit_(text);
  const auto split_by = [&](auto first_length) {
    const bool last = rule + 1 == rules_.size();
    while (!text.empty()) {
      const std::string_view piece = text.substr(0, first_length(text));
      last ? emit_(piece) : split(rule + 1, piece);
      text.remove_prefix(piece.size());
    }
  };
  switch (const Kind kind = rules_[rule].kind) {
    case Kind::EachDigit:
    case Kind::DigitRuns:
      return split_by([&](std::string_view rest) { return digits_length(rest, kind == Kind::EachDigit); });
    case Kind::PrefixSpace:
      if (text[0] == ' ') return split(rule + 1, text);
      prefixed_.start_with_prefix(" ", text);
      return split(rule + 1, prefixed_.finish());
    case Kind::Gpt2:
      return split_by([](std::string_view rest) { return gpt2_length(rest); });
    case Kind::Llama3:
      return split_by([](std::string_view rest) { return llama3_length(rest); });
    case Kind::Pattern:
      while (!text.empty()) {  // PCRE2 sees only UTF-8; any other byte is a piece by itself.
        const size_t valid = utf8_prefix(text);
        valid > 0 ? split_by_regex(rule, text.substr(0, valid)) : split(rule + 1, text.substr(0, 1));
        text.remove_prefix(valid > 0 ? valid : 1);
      }
  }
}

void PreTokenizer::split_by_regex(size_t rule, std::string_view text) {
  size_t done = 0;
  for (size_t from = 0; from < text.size();) {
    const auto match = matchers_[rule]->find(text, from);
    if (!match) break;
    split(rule + 1, text.substr(done, match->begin - done));
    split(rule + 1, text.substr(match->begin, match->end - match->begin));
    from = done = match->end;
    if (match->begin == match->end && from < text.size()) from += first_character(text.substr(from)).size;
  }
  split(rule + 1, text.substr(done));
}

}  // namespace baton
