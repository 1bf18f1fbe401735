#include "data/tokenizers/nfc.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <utility>

#include "data/tokenizers/unicode.h"

namespace baton {
namespace {

constexpr char32_t kFirstUnstable = 0x300;
constexpr char32_t kTableSize = 0x30000;

// The combining marks and the composing scripts that Unicode 10 to 17 added. Older tables know nothing of
// them, so they are neither moved nor combined.
constexpr std::pair<char32_t, char32_t> kAfterUnicode9[] = {
    {0x7FD, 0x7FD},     {0x897, 0x89F},     {0x8CA, 0x8D3},     {0x9FE, 0x9FE},     {0xC3C, 0xC3C},
    {0xD3B, 0xD3C},     {0xEBA, 0xEBA},     {0x1715, 0x1715},   {0x1ABF, 0x1AFF},   {0x1DF6, 0x1DFA},
    {0xA82C, 0xA82C},   {0x105C0, 0x105FF}, {0x10D00, 0x10D8F}, {0x10E80, 0x10FFF}, {0x11070, 0x11070},
    {0x1133B, 0x1133B}, {0x11380, 0x113FF}, {0x1145E, 0x1145E}, {0x11800, 0x1184F}, {0x11900, 0x11AAF},
    {0x11D00, 0x11F5F}, {0x16100, 0x1613F}, {0x16D40, 0x16D7F}, {0x16FF0, 0x16FF1}, {0x1E08F, 0x1E6FF}};

enum class NfcRole : uint8_t {
  Inert,     // Takes no part.
  Stable,    // Changes only by combining with what follows.
  Unstable,  // May be replaced, moved, or combined with what precedes it.
};

int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

void append_decomposed(char32_t code, std::vector<int32_t>& codes) {
  std::array<int32_t, 8> parts{};
  const auto count = utf8proc_decompose_char(static_cast<int32_t>(code), parts.data(), parts.size(),
                                             UTF8PROC_DECOMPOSE, nullptr);
  codes.insert(codes.end(), parts.begin(), parts.begin() + count);
}

// utf8proc's own ordering of marks takes quadratic time on a long run of them.
template <typename Item, typename CodeOf = std::identity>
void order_marks(std::vector<Item>& codes, CodeOf code_of = {}) {
  const auto is_mark = [&](Item item) { return combining_class(code_of(item)) != 0; };
  const auto precedes = [&](Item a, Item b) {
    return combining_class(code_of(a)) < combining_class(code_of(b));
  };
  for (auto end = codes.begin(); end != codes.end();) {
    const auto begin = std::find_if(end, codes.end(), is_mark);
    end = std::find_if_not(begin, codes.end(), is_mark);
    if (!std::is_sorted(begin, end, precedes)) std::stable_sort(begin, end, precedes);
  }
}

void compose(std::vector<int32_t>& codes) {
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
}

std::vector<NfcRole> tabulate_roles() {
  std::vector<NfcRole> roles(kTableSize, NfcRole::Stable);
  std::vector<int32_t> codes;
  for (char32_t code = 0; code < kTableSize; ++code) {
    const auto self = static_cast<int32_t>(code);
    if (combining_class(self) != 0) roles[code] = NfcRole::Unstable;
    codes.clear();
    append_decomposed(code, codes);
    if (codes.size() == 1 && codes[0] == self) continue;
    const std::vector<int32_t> parts = codes;
    compose(codes);
    if (codes.size() != 1 || codes[0] != self) {
      roles[code] = NfcRole::Unstable;
    } else {
      for (size_t i = 1; i < parts.size(); ++i) roles[parts[i]] = NfcRole::Unstable;
    }
  }
  for (const auto& [first, last] : kAfterUnicode9) std::fill(&roles[first], &roles[last + 1], NfcRole::Inert);
  return roles;
}

NfcRole role_of(char32_t code) {
  if (code < kFirstUnstable) return NfcRole::Stable;
  static const std::vector<NfcRole> roles = tabulate_roles();
  return code < kTableSize ? roles[code] : NfcRole::Inert;
}

// A character of a decomposed text.
struct Part {
  int32_t code;
  bool is_first;  // Of the character that it came from.
  bool is_taken = false;
};

std::vector<Part> ordered_parts(std::string_view text) {
  std::vector<Part> parts;
  std::vector<int32_t> codes;
  for (; !text.empty(); text.remove_prefix(first_character(text).size)) {
    codes.clear();
    append_decomposed(first_character(text).code, codes);
    for (size_t i = 0; i < codes.size(); ++i) parts.push_back({codes[i], i == 0});
  }
  order_marks(parts, [](const Part& part) { return part.code; });
  return parts;
}

// Puts `codes` in place of the `run` of `text`. As in `tokenizers`, each new character uses up as many old
// ones as it has first parts of, and stands for the first of those, or else for the last one that was used
// up.
void replace_run(std::string_view text, ByteRange run, const std::vector<int32_t>& codes,
                 RewrittenText& result) {
  std::vector<Part> parts = ordered_parts(text.substr(run.begin, run.end - run.begin));
  auto first_free = parts.begin();
  ByteRange used{run.begin, run.begin};
  std::vector<int32_t> own;
  for (const int32_t code : codes) {
    own.clear();
    append_decomposed(code, own);
    std::optional<ByteRange> origin;
    for (const int32_t wanted : own) {
      first_free = std::ranges::find(first_free, parts.end(), false, &Part::is_taken);
      const auto part = std::find_if(first_free, parts.end(),
                                     [&](const Part& p) { return !p.is_taken && p.code == wanted; });
      if (part == parts.end()) continue;
      part->is_taken = true;
      if (!part->is_first) continue;
      used = {used.end, used.end + first_character(text.substr(used.end)).size};
      if (!origin) origin = used;
    }
    std::string character;
    append_utf8(code, character);
    result.replace(run, character, origin.value_or(used));
    run.begin = run.end;
  }
}

bool spells(std::string_view text, const std::vector<int32_t>& codes) {
  for (const int32_t code : codes) {
    if (text.empty() || first_character(text).code != static_cast<char32_t>(code)) return false;
    text.remove_prefix(first_character(text).size);
  }
  return text.empty();
}

}  // namespace

bool is_nfc_stable(char32_t code) { return role_of(code) != NfcRole::Unstable; }

void NfcNormalizer::normalize(std::string_view text, RewrittenText& result) {
  for (size_t at = 0; at < text.size();) {
    Character next = first_character({text.data() + at, text.size() - at});
    if (next.code < kFirstUnstable || role_of(next.code) != NfcRole::Unstable) {
      at += next.size;
      continue;
    }
    // Only a run of unstable characters, and the one before it, need any work.
    codes_.clear();
    size_t begin = at;
    if (at > 0) {
      if (const Character base = last_character(text.substr(0, at)); role_of(base.code) == NfcRole::Stable) {
        append_decomposed(base.code, codes_);
        begin -= base.size;
      }
    }
    for (; at < text.size(); at += next.size) {
      next = first_character(text.substr(at));
      if (role_of(next.code) != NfcRole::Unstable) break;
      append_decomposed(next.code, codes_);
    }
    order_marks(codes_);
    compose(codes_);
    if (!spells(text.substr(begin, at - begin), codes_)) replace_run(text, {begin, at}, codes_, result);
  }
}

}  // namespace baton
