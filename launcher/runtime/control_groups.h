#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace baton {

// What a container or a scheduler allows this process's group as a whole.
struct GroupLimits {
  std::optional<double> cores;
  std::optional<int64_t> free_bytes;  // Counting the page cache as free.
};

// The tightest of its cgroup and those above it, in either version. Tests give another `root`.
GroupLimits group_limits(const std::filesystem::path& root = "/");

}  // namespace baton
