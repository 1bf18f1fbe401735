#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/files.h"
#include "engine/monitor/job_log.h"
#include "engine/monitor/writers/metrics_writer.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

// A hidden file names the run that owns the folder. It holds the run's relative path, so that the two folders
// can move together. It also holds the time of the run's first start, so that a new run in the place of a
// deleted one does not wipe out that one's curves.
bool take_folder(const fs::path& folder, const fs::path& run, std::string_view key,
                 std::string_view name_part) {
  make_folders(folder);
  const fs::path label = folder / fmt::format(".baton-{}", key);
  const std::string place = fs::relative(run, folder).string();
  const std::vector<JobRecord> jobs = read_jobs(run);
  const std::string owner = jobs.empty() ? place : fmt::format("{}\n{:.3f}", place, jobs.front().started);
  if (is_taken(label)) {
    const std::string found = PosixReader(label).read_all(1 << 20);
    if (found == place && found != owner) replace_file(label, owner);
    return found == place || found == owner;
  }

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

// As in DeepSpeed, a job_name may be any path.
fs::path wanted_folder(const fs::path& run, const MonitorConfig::Files& files, std::string_view key,
                       const Notify& warn) {
  const fs::path parent = files.output_path.empty() ? run / key : expand_home(files.output_path);
  const fs::path name = files.job_name.empty() ? "DeepSpeedJobName" : files.job_name;
  fs::path folder = (parent / name / "").parent_path();  // Without a final slash.
  if (name.is_absolute() || *name.lexically_normal().begin() == "..") {
    warn(fmt::format("{}.job_name leads out of {}, so its files go to {}", key, parent.string(),
                     folder.lexically_normal().string()));
  }
  return folder;
}

}  // namespace

fs::path claim_writer_folder(const MonitoredRun& run, const MonitorConfig::Files& files, std::string_view key,
                             std::string_view name_part, const Notify& warn) {
  const fs::path wanted = wanted_folder(run.folder, files, key, warn);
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
