#include "data/tokenizers/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <new>

#include "base/error.h"

namespace baton {
namespace {

// Address space; only what a long match touches becomes memory.
constexpr size_t kMaxStackBytes = size_t{256} << 20;

std::string describe_error(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// If `text` begins with a property such as \p{Han} or \P{^Han} that names a script, the offset of that name.
std::optional<size_t> script_name_offset(std::string_view text) {
  if (!text.starts_with("\\p{") && !text.starts_with("\\P{")) return std::nullopt;
  const size_t offset = text.substr(3).starts_with('^') ? 4 : 3;
  const std::string probe = fmt::format("\\p{{sc={}}}", text.substr(offset, text.find('}') - offset));
  int error = 0;
  size_t place = 0;
  const Owned<pcre2_code> code(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(probe.data()), probe.size(),
                                             PCRE2_UTF, &error, &place, nullptr),
                               pcre2_code_free);
  return code ? std::optional(offset) : std::nullopt;
}

// PCRE2's \s also takes U+180E, which Unicode and Oniguruma no longer count as white space. Its \p{Han} means
// Script_Extensions, and so takes punctuation such as U+3002, where Oniguruma's means Script. What else
// differs between the two is refused.
std::string to_pcre2(std::string_view pattern) {
  const auto refuse = [&](std::string_view construct) {
    throw InputError("\"{}\" in the pattern \"{}\" is not supported", construct, pattern);
  };
  std::string result;
  bool in_set = false;
  for (size_t at = 0; at < pattern.size(); ++at) {
    const std::string_view two = pattern.substr(at, 2);
    if (const auto offset = script_name_offset(pattern.substr(at))) {
      result.append(pattern.substr(at, *offset)).append("sc=");
      at += *offset - 1;
      continue;
    }
    if (two == "\\p" || two == "\\P") {
      if (pattern.substr(at + 2, 1) != "{") refuse(pattern.substr(at, 3));
      // Outside a set, Oniguruma keeps a property's case even under (?i).
      const std::string_view property = pattern.substr(at, pattern.find('}', at) + 1 - at);
      if (!in_set && pattern.substr(0, at).find("(?i") != std::string_view::npos && property.size() == 6 &&
          property[3] == 'L') {
        result += fmt::format("(?-i:{})", property);
        at += property.size() - 1;
        continue;
      }
    }
    if (two.size() == 2 && two[0] == '\\') {
      if (std::string_view("wWbBhHvVQK").find(two[1]) != std::string_view::npos) refuse(two);
      result += two == "\\s" ? "\\p{White_Space}" : two == "\\S" ? "\\P{White_Space}" : two;
      ++at;
      continue;
    }
    if (in_set && (two[0] == '[' || two == "&&")) refuse(two);
    // After a count, "+" repeats in Oniguruma and forbids backtracking in PCRE2.
    if (!in_set && two == "}+" && pattern.find_last_not_of("0123456789,", at - 1) == pattern.rfind('{', at)) {
      refuse(two);
    }
    // After an exact count, "?" makes it optional in Oniguruma and lazy in PCRE2.
    if (!in_set && two == "}?" && pattern.find_last_not_of("0123456789", at - 1) == pattern.rfind('{', at))
      refuse(two);
    // Oniguruma's flag m is PCRE2's s.
    if (!in_set && two == "(?") {
      const std::string_view flags = pattern.substr(at, pattern.find_first_not_of("imx-", at + 2) - at);
      if (flags.find('m') != std::string_view::npos) refuse(flags);
    }
    in_set = two[0] == '[' || (in_set && two[0] != ']');
    result += two[0];
  }
  return result;
}

}  // namespace

bool has_script_property(std::string_view text) {
  for (size_t at = 0; (at = text.find('\\', at)) != std::string_view::npos; ++at) {
    if (script_name_offset(text.substr(at))) return true;
  }
  return false;
}

Regex::Regex(std::string_view pattern) {
  const std::string translated = to_pcre2(pattern);
  int error = 0;
  size_t offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                            PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error,
                            &offset, nullptr),
              pcre2_code_free);
  if (!code_) throw InputError("the pattern \"{}\" is malformed: {}", pattern, describe_error(error));
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // Where this fails, the interpreter serves.
}

struct RegexMatcher::State {
  Regex regex;
  Owned<pcre2_match_data> data{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
  Owned<pcre2_jit_stack> stack{pcre2_jit_stack_create(32 << 10, kMaxStackBytes, nullptr),
                               pcre2_jit_stack_free};
};

RegexMatcher::RegexMatcher(const Regex& regex) : state_(std::make_unique<State>(regex)) {
  if (!state_->data || !state_->context) throw std::bad_alloc();
  pcre2_jit_stack_assign(state_->context.get(), nullptr, state_->stack.get());
}

RegexMatcher::RegexMatcher(RegexMatcher&&) noexcept = default;
RegexMatcher::~RegexMatcher() = default;

std::optional<RegexMatcher::Match> RegexMatcher::find(std::string_view text, size_t from) {
  const int status =
      pcre2_match(state_->regex.code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                  PCRE2_NO_UTF_CHECK, state_->data.get(), state_->context.get());
  if (status == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (status < 0)
    throw InputError("the tokenizer's pattern cannot split this text: {}", describe_error(status));
  const size_t* bounds = pcre2_get_ovector_pointer(state_->data.get());
  return Match{bounds[0], bounds[1]};
}

}  // namespace baton
