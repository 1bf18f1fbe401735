#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "checkpointing/files.h"
#include "engine/monitor/mirrors/mirror.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// A hidden file names the run that owns the folder, by a relative path so that both can move together.
bool take_folder(const fs::path& folder, const fs::path& run, std::string_view key,
                 std::string_view name_part) {
  make_folders(folder);
  const fs::path label = folder / fmt::format(".baton-{}", key);
  const std::string owner = fs::relative(run, folder).string();
  if (is_taken(label)) return PosixReader(label).read_all(1 << 20) == owner;

  const auto is_log = [&](const std::string& name) { return name.find(name_part) != std::string::npos; };
  if (std::ranges::any_of(list_folder(folder), is_log)) return false;
  // Of several runs that start at once, one wins.
  const int descriptor = ::open(label.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0 && errno == EEXIST) return false;
  if (descriptor < 0) throw Error("{}", describe_failure("create", label, errno));
  ::close(descriptor);
  try {
    replace_file(label, owner);
  } catch (const Error&) {
    try_remove_tree(label);
    throw;
  }
  return true;
}

}  // namespace

fs::path claim_mirror_folder(const MirroredRun& run, const MonitorConfig::Files& files, std::string_view key,
                             std::string_view name_part, const Notify& warn) {
  const fs::path parent = files.output_path.empty() ? run.folder / key : fs::path(files.output_path);
  const fs::path wanted = parent / (files.job_name.empty() ? "DeepSpeedJobName" : files.job_name);
  fs::path folder = wanted;
  for (int number = 2; !take_folder(folder, run.folder, key, name_part); ++number)
    folder = fmt::format("{}-{}", wanted.string(), number);
  if (folder != wanted) {
    warn(fmt::format("{} belongs to another run, so this one writes to {}. Give each run its own {}.job_name",
                     wanted.string(), folder.string(), key));
  }
  return folder;
}

}  // namespace baton
