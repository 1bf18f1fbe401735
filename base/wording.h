#pragma once

// Helpers that build the text of messages.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace baton {

// Of the ASCII letters only, whatever the locale.
std::string lower_case(std::string_view text);

// The non-empty pieces of `text`, which they point into.
std::vector<std::string_view> split_at(std::string_view text, char separator);

// "a", "a or b", "a, b or c"
std::string listed(const std::vector<std::string>& items, std::string_view conjunction);
std::string listed(std::span<const std::string_view> items, std::string_view conjunction);
std::string listed(const std::vector<int64_t>& numbers, std::string_view conjunction);

// The multiples of `unit` on either side of `value`: "24 or 32".
std::string nearest_multiples(int64_t value, int64_t unit);

// A user's text made fit for a one-line message: cut if it is long, with control characters replaced.
std::string excerpt(std::string_view text);

// How many edits turn `typed` into `word`, ignoring case. Returns nothing if they are too many for a typing
// mistake.
std::optional<size_t> slip_distance(std::string_view typed, std::string_view word);

// ` Did you mean "word"?` for the nearest of `words`, or nothing.
std::string did_you_mean(std::string_view typed, std::span<const std::string_view> words);

}  // namespace baton
