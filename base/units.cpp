#include "base/units.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>

#include "base/error.h"

namespace baton {

std::string format_count(int64_t count) {
  std::string text = std::to_string(count);
  const int64_t first_digit = count < 0 ? 1 : 0;
  for (int64_t at = std::ssize(text) - 3; at > first_digit; at -= 3) text.insert(at, ",");
  return text;
}

std::string format_bytes(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB", "PiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return fmt::format("{:.{}f} {}", value, value < 10 ? 2 : value < 100 ? 1 : 0, kUnits[unit]);
}

std::string format_duration(double seconds) {
  const int64_t whole = std::llround(std::min(seconds, 1e15));
  if (whole < 60) return fmt::format("{} s", whole);
  if (whole < 3600) return fmt::format("{} min {:02} s", whole / 60, whole % 60);
  if (whole < 172800) return fmt::format("{} h {:02} min", whole / 3600, whole % 3600 / 60);
  return fmt::format("{} days {} h", format_count(whole / 86400), whole % 86400 / 3600);
}

std::string plural(int64_t count, std::string_view noun) {
  const char* ending = count == 1 ? "" : noun.ends_with("ch") ? "es" : "s";
  return fmt::format("{} {}{}", format_count(count), noun, ending);
}

std::optional<int64_t> read_bytes(std::string_view text) {
  double value = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  std::string unit;
  for (const unsigned char c : text.substr(rest - text.data())) {
    if (c != ' ') unit += static_cast<char>(std::tolower(c));
  }
  if (unit.ends_with('b')) unit.pop_back();
  if (const size_t power = std::string_view("kmgt").find(unit[0]); power != std::string_view::npos) {
    const bool binary = unit.size() > 1 && unit[1] == 'i';
    value *= std::pow(binary ? 1024.0 : 1000.0, static_cast<double>(power + 1));
    unit.erase(0, binary ? 2 : 1);
  }
  if (error != std::errc() || !unit.empty() || !(value >= 0 && value < 9e18)) return std::nullopt;
  return static_cast<int64_t>(value);
}

int64_t parse_bytes(std::string_view text, std::string_view what) {
  const int64_t bytes = read_bytes(text).value_or(0);
  if (bytes == 0) throw InputError("{}: \"{}\" is not a size. Write it like 80GB or 512MiB.", what, text);
  return bytes;
}

}  // namespace baton
