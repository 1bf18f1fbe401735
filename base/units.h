#pragma once

// Quantities as people write them.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace baton {

std::string format_count(int64_t count);      // "14,067,712"
std::string format_bytes(int64_t bytes);      // "1.50 GiB"
std::string format_duration(double seconds);  // "42 s", "3 min 05 s", "2 h 10 min"

// "1 stage", "2 stages"
std::string plural(int64_t count, std::string_view noun);

// Reads "80GB", "1.5 GiB" or "4096".
std::optional<int64_t> read_bytes(std::string_view text);

// The same for a size above 0. `what` names the key or flag in the InputError.
int64_t parse_bytes(std::string_view text, std::string_view what);

}  // namespace baton
