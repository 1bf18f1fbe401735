#include "launcher/runtime/control_groups.h"

#include <algorithm>
#include <fstream>
#include <sstream>
#include <vector>

#include "base/wording.h"
#include "launcher/runtime/proc_files.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

using proc::field;
using proc::number;

// This process's group and those above it. Version 1 has a tree for each controller, and version 2 has one
// with no name. In a container the top of the tree is the process's own group, and the others are absent.
std::vector<fs::path> groups_of(const fs::path& root, std::string_view controller) {
  std::vector<fs::path> groups{root / "sys/fs/cgroup" / controller};
  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string id, names, path;
       std::getline(lines, id, ':') && std::getline(lines, names, ':') && std::getline(lines, path);) {
    if (names != controller && std::ranges::count(split_at(names, ','), controller) == 0) continue;
    for (const fs::path& part : fs::path(path).relative_path()) groups.push_back(groups.back() / part);
  }
  return groups;
}

}  // namespace

GroupLimits group_limits(const fs::path& root) {
  GroupLimits limits;
  const auto limit_cores = [&](const std::string& quota_and_period) {
    double quota = 0;
    double period = 0;
    if (std::istringstream(quota_and_period) >> quota >> period && quota > 0 && period > 0)
      limits.cores = std::min(limits.cores.value_or(quota / period), quota / period);
  };
  const auto limit_memory = [&](const std::string& limit, const std::string& used) {
    const int64_t left = number(limit) - number(used);
    if (number(limit) > 0) limits.free_bytes = std::min(limits.free_bytes.value_or(left), left);
  };
  for (const fs::path& group : groups_of(root, "")) {
    limit_cores(field(group / "cpu.max"));
    limit_memory(field(group / "memory.max"), field(group / "memory.stat", "anon "));
  }
  for (const fs::path& group : groups_of(root, "cpu"))
    limit_cores(field(group / "cpu.cfs_quota_us") + " " + field(group / "cpu.cfs_period_us"));
  for (const fs::path& group : groups_of(root, "memory"))
    limit_memory(field(group / "memory.limit_in_bytes"), field(group / "memory.stat", "total_rss "));
  return limits;
}

}  // namespace baton
