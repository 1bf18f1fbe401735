// Pre-tokenization splits text into words, and BPE never merges across two of them. A tokenizer.json gives
// the split as a regular expression. Those of GPT-2, Llama-3 and Qwen have scanners written for them, which
// give the same pieces faster. Any other goes to PCRE2.

#include "data/tokenizers/pre_tokenizer.h"

#include <algorithm>
#include <utility>

#include "data/tokenizers/scanners.h"
#include "data/tokenizers/unicode.h"

namespace baton {
namespace {

using Kind = SplitRule::Kind;

// A pattern never gives Boundary::Never: a cut inside one of its pieces could change the pieces around it.
Boundary boundary_by(const SplitRule& rule, char32_t& before, char32_t& after) {
  using enum Boundary;
  using enum CharClass;
  const CharClass left = class_of(before);
  const CharClass right = class_of(after);
  const auto always_if = [](bool splits, Boundary otherwise) { return splits ? Always : otherwise; };
  switch (rule.kind) {
    case Kind::EachDigit:
      return always_if(left == Number || right == Number, Never);
    case Kind::DigitRuns:
      return always_if((left == Number) != (right == Number), Never);
    case Kind::PrefixSpace:
      return after == ' ' ? Never : Unknown;
    case Kind::Gpt2:
      return always_if(left != Space && left != right && !(before == '\'' && right == Letter), Unknown);
    case Kind::Llama3:
    case Kind::Qwen:
      if (left == Space) return always_if(is_newline(before) && right != Space, Unknown);
      if (left == Other) return always_if(right == Number || (right == Space && !is_newline(after)), Unknown);
      return always_if(left != right || (left == Number && rule.kind == Kind::Qwen), Unknown);
    case Kind::CutBefore:
    case Kind::CutAfter:
      if (const char32_t code = only_character(rule.pattern); code != kNotUtf8) {
        return always_if(code == (rule.kind == Kind::CutBefore ? after : before), Never);
      }
      return contains_character(rule.pattern, before) ? Unknown : Never;
    case Kind::Metaspace:
      if (before == ' ') before = only_character(rule.pattern);
      if (after == ' ') after = only_character(rule.pattern);
      return Never;
    case Kind::Pattern:
      break;
  }
  return Unknown;
}

}  // namespace

SplitRule SplitRule::isolating(std::string_view pattern) {
  if (pattern == kGpt2Pattern) return {Kind::Gpt2};
  if (pattern == kLlama3Pattern) return {Kind::Llama3};
  if (pattern == kQwenPattern) return {Kind::Qwen, std::string(pattern)};
  return {Kind::Pattern, std::string(pattern), Regex(pattern)};
}

Boundary boundary_between(const std::vector<SplitRule>& rules, char32_t& before, char32_t& after) {
  for (auto rule = rules.begin(); rule != rules.end(); ++rule) {
    const Boundary boundary = boundary_by(*rule, before, after);
    if (boundary == Boundary::Never) continue;
    // The piece after this boundary may need a prefix, which the rest of a cut text does not get.
    const bool prepends =
        std::ranges::count(rule, rules.end(), SplitRule::Prepend::Always, &SplitRule::prepend) > 0;
    return prepends ? Boundary::Unknown : boundary;
  }
  return Boundary::Never;
}

PreTokenizer::PreTokenizer(const std::vector<SplitRule>& rules, Emit emit)
    : rules_(rules), emit_(std::move(emit)), matchers_(rules.size()), rewritten_(rules.size()) {
  for (size_t i = 0; i < rules.size(); ++i) {
    if (rules[i].regex) matchers_[i].emplace(*rules[i].regex);
  }
}

void PreTokenizer::split(std::string_view text, Place place) {
  text_ = text;
  place_ = place;
  split(0, text);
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
      rewritten_[rule].start(text);
      rewritten_[rule].prepend(" ");
      return split(rule + 1, rewritten_[rule].finish());
    case Kind::Metaspace:
      return split(rule + 1, mark_spaces(rule, text));
    case Kind::CutBefore:
    case Kind::CutAfter:
      return split_at_text(rule, text);
    case Kind::Gpt2:
      return split_by([](std::string_view rest) { return gpt2_length(rest); });
    case Kind::Llama3:
      return split_by([](std::string_view rest) { return llama3_length(rest, 3); });
    case Kind::Qwen:
      return split_by([](std::string_view rest) { return llama3_length(rest, 1); });
    case Kind::Pattern:
      while (!text.empty()) {  // PCRE2 sees only UTF-8; any other byte is a piece by itself.
        const size_t valid = utf8_prefix(text);
        valid > 0 ? split_by_regex(rule, text.substr(0, valid)) : split(rule + 1, text.substr(0, 1));
        text.remove_prefix(valid > 0 ? valid : 1);
      }
  }
}

std::string_view PreTokenizer::mark_spaces(size_t rule, std::string_view text) {
  const SplitRule& metaspace = rules_[rule];
  const Place place = origin(text).data() == text_.data() ? place_ : Place::Later;
  const bool prepends = metaspace.prepend == SplitRule::Prepend::Always
                            ? place != Place::AfterCut
                            : metaspace.prepend == SplitRule::Prepend::First && place == Place::Start;
  RewrittenText& marked = rewritten_[rule];
  marked.start(text);
  if (prepends && text[0] != ' ' && !text.starts_with(metaspace.pattern)) marked.prepend(metaspace.pattern);
  marked.replace_all(" ", metaspace.pattern);
  return marked.finish();
}

void PreTokenizer::split_at_text(size_t rule, std::string_view text) {
  const std::string& pattern = rules_[rule].pattern;
  size_t done = 0;
  for (size_t at = 0; (at = text.find(pattern, at)) != std::string_view::npos; at += pattern.size()) {
    const size_t cut = rules_[rule].kind == Kind::CutAfter ? at + pattern.size() : at;
    split(rule + 1, text.substr(done, cut - done));
    done = cut;
  }
  split(rule + 1, text.substr(done));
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
