#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

namespace baton::proc {

// What follows `key` on the first line of a /proc or /sys file that starts with it.
inline std::string field(const std::filesystem::path& file, std::string_view key = {}) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(key))
      return line.substr(std::min(line.size(), line.find_first_not_of(" \t:", key.size())));
  }
  return {};
}

// 0 for anything that is not a number, such as a cgroup's "max".
inline int64_t number(const std::string& text) { return std::strtoll(text.c_str(), nullptr, 10); }

}  // namespace baton::proc
