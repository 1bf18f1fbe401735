#include "base/wording.h"

#include <algorithm>
#include <cctype>
#include <cstdint>
#include <numeric>

#include "base/secrets.h"

namespace baton {

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return lower;
}

std::vector<std::string_view> split_at(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    if (end > start) pieces.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return pieces;
}

std::string listed(const std::vector<std::string>& items, std::string_view conjunction) {
  std::string text;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) text += i + 1 < items.size() ? ", " : " " + std::string(conjunction) + " ";
    text += items[i];
  }
  return text;
}

std::string listed(std::span<const std::string_view> items, std::string_view conjunction) {
  return listed(std::vector<std::string>(items.begin(), items.end()), conjunction);
}

std::string listed(const std::vector<int64_t>& numbers, std::string_view conjunction) {
  std::vector<std::string> items;
  items.reserve(numbers.size());
  for (const int64_t number : numbers) items.push_back(std::to_string(number));
  return listed(items, conjunction);
}

std::string nearest_multiples(int64_t value, int64_t unit) {
  const int64_t above = (value + unit - 1) / unit * unit;
  return listed(above > unit ? std::vector{above - unit, above} : std::vector{above}, "or");
}

std::string excerpt(std::string_view text) {
  constexpr size_t kLongest = 100;
  const std::string redacted = redact_urls(text);
  text = redacted;
  size_t end = std::min(text.size(), kLongest);
  while (end > 0 && end < text.size() && (text[end] & 0xC0) == 0x80) --end;  // Not inside a character.
  std::string shown;
  for (const unsigned char c : text.substr(0, end)) shown += std::iscntrl(c) ? '?' : static_cast<char>(c);
  return end < text.size() ? shown + "..." : shown;
}

std::optional<size_t> slip_distance(std::string_view typed, std::string_view word) {
  const size_t allowed = std::clamp<size_t>((word.size() + 1) / 3, 1, 3);
  if (typed.size() > word.size() + allowed) return std::nullopt;
  const std::string a = lower_case(typed);
  const std::string b = lower_case(word);

  // Levenshtein's rows, where swapping two neighbours is one edit as well.
  std::vector<size_t> older;
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    std::vector<size_t> next(b.size() + 1, i);
    for (size_t j = 1; j <= b.size(); ++j) {
      next[j] = std::min({row[j] + 1, next[j - 1] + 1, row[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      const bool swapped = i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1];
      if (swapped) next[j] = std::min(next[j], older[j - 2] + 1);
    }
    older = std::move(row);
    row = std::move(next);
  }
  return row.back() <= allowed ? std::optional(row.back()) : std::nullopt;
}

std::string did_you_mean(std::string_view typed, std::span<const std::string_view> words) {
  std::string question;
  size_t least = SIZE_MAX;
  for (const std::string_view word : words) {
    if (const auto distance = slip_distance(typed, word); distance && *distance < least) {
      least = *distance;
      question = " Did you mean \"" + std::string(word) + "\"?";
    }
  }
  return question;
}

}  // namespace baton
