#include "data/sources/sources.h"

#include <algorithm>
#include <set>

#include "base/wording.h"
#include "data/formats/file_name.h"
#include "data/io/meter.h"
#include "data/sources/hub_dataset.h"
#include "data/sources/saved_dataset.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxFolderDepth = 64;

fs::file_status status_of(const fs::path& path) {
  std::error_code ignored;
  return fs::status(path.empty() ? "." : path, ignored);
}

bool is_there(const fs::path& path) { return fs::exists(status_of(path)); }

// True also for a link to nothing, and for what lies in a folder that may not be searched.
bool is_listed(const fs::path& path) {
  std::error_code ignored;
  return fs::symlink_status(path, ignored).type() != fs::file_type::not_found;
}

// Gathers the files under folders and globs.
class SourceFileFinder {
 public:
  SourceFileFinder(const std::string& source, Split split, Unreadable unreadable,
                   const DataObserver& observer)
      : split_(split),
        unreadable_(unreadable),
        observer_(observer),
        meter_(observer, "listing " + source_label(source), 0) {}

  void add(const fs::path& path) {
    show_life();
    const fs::file_status status = status_of(path);
    if (fs::is_regular_file(status)) {
      add_file(path);
    } else if (fs::is_directory(status)) {
      add_folder(path);
    } else if (fs::exists(status)) {
      skip(path, {"a pipe or a device", named_as_data(path.native()), "Save its data to a file"});
    } else {
      skip_unreachable(path);
    }
  }

  // Adds what the parts [part, end) of a glob match below `base`. "**" is any number of folders.
  void add_matches(const fs::path& base, fs::path::iterator part, const fs::path::iterator& end) {
    if (part == end) return add(base);
    if (!is_there(base)) return skip_unreachable(base);
    const std::string pattern = (part++)->native();
    if (!has_wildcard(pattern) || is_there(base / pattern)) {
      if (is_listed(base / pattern)) add_matches(base / pattern, part, end);
    } else if (pattern == "**" && fs::is_directory(status_of(base))) {
      add_matches(base, part, end);
      if (part != end)
        descend(base, [&](const fs::path& child) { add_matches(child, std::prev(part), end); });
    } else if (fs::is_directory(status_of(base))) {
      for (const fs::path& child : children(base)) {
        if (matches_name(pattern, child.filename())) add_matches(child, part, end);
      }
    }
  }

  std::vector<std::string> paths() const { return {found_.begin(), found_.end()}; }

 private:
  void add_file(const fs::path& path) {
    if (is_datasets_cache(path.filename().native())) return skip(path, {.what = "a cache", .is_data = false});
    found_.insert(path.native());
  }

  void add_folder(const fs::path& folder) {
    const auto saved = saved_dataset_files(folder, split_);
    if (!saved) return descend(folder, [&](const fs::path& child) { add(child); });
    for (const fs::path& file : *saved) found_.insert(file.native());
  }

  // A small folder needs no report.
  void show_life() {
    if (++steps_ > 1000) meter_.advance(0);
  }

  void skip(const fs::path& path, const ForeignFormat& format) {
    if (skipped_.insert(path).second) observer_.notify(skip_or_refuse(path.native(), format, unreadable_));
  }

  // It may be a file or a whole folder of data, on a disk that is not mounted.
  void skip_unreachable(const fs::path& path) {
    if (struct stat status{}; lstat(path.c_str(), &status) != 0) refuse_read(path);
    skip(path, {"a link to nothing that can be reached",
                !path.has_extension() || named_as_data(path.native()), "Restore its target"});
  }

  // Training on "." must not pick up what the run itself writes there.
  bool is_own_output(const fs::directory_entry& entry) {
    std::error_code ignored;
    if (!entry.is_directory(ignored)) return false;
    const fs::path& folder = entry.path();
    const bool cache = is_there(folder / kCacheTag);
    const bool run = is_there(folder / "metrics.jsonl") && is_there(folder / "config.json");
    if (cache || run) skip(folder, {.what = cache ? "a cache" : "the output_dir of a run", .is_data = false});
    return cache || run;
  }

  std::vector<fs::path> children(const fs::path& folder) {
    std::vector<fs::path> paths;
    std::error_code error;
    fs::directory_iterator entry(folder.empty() ? "." : folder, error);
    for (; !error && entry != fs::directory_iterator(); entry.increment(error)) {
      const fs::path name = entry->path().filename();
      if (!is_hidden(name.native()) && !is_own_output(*entry)) paths.push_back(folder / name);
      show_life();
    }
    if (error) throw InputError("cannot list {}: {}.", folder.string(), error.message());
    std::ranges::sort(paths);
    return paths;
  }

  void descend(const fs::path& folder, const std::function<void(const fs::path&)>& visit) {
    std::error_code ignored;
    const auto is_same = [&](const fs::path& above) { return fs::equivalent(above, folder, ignored); };
    if (std::ranges::any_of(above_, is_same))
      return skip(folder, {.what = "a link back to a folder above it", .is_data = false});
    if (above_.size() == kMaxFolderDepth) {
      throw InputError("{} lies more than {} folders deep.", folder.string(), kMaxFolderDepth);
    }
    above_.push_back(folder.empty() ? "." : folder);
    for (const fs::path& child : children(folder)) visit(child);
    above_.pop_back();
  }

  Split split_;
  Unreadable unreadable_;
  const DataObserver& observer_;
  Meter meter_;
  int64_t steps_ = 0;
  std::vector<fs::path> above_;
  std::set<std::string> found_;
  std::set<fs::path> skipped_;
};

[[noreturn]] void refuse_missing(const std::string& source, const fs::path& path) {
  if (struct stat status{}; stat(path.c_str(), &status) != 0 && errno != ENOENT) refuse_read(path);
  if (source.find("://") != std::string::npos) {
    throw InputError("cannot fetch {}: only http and https URLs, and hf://datasets/OWNER/NAME, can be data.",
                     source_label(source));
  }
  std::error_code ignored;
  const std::string from = path.is_absolute() ? "" : " in " + fs::current_path(ignored).string();
  if (has_wildcard(source)) throw InputError("no file matches \"{}\"{}.", source, from);
  throw InputError(
      "the data \"{}\" does not exist{}. Give a file, folder, glob, .bin/.idx prefix or URL, or one of {}, "
      "synthetic.",
      source, from, named_sets());
}

}  // namespace

std::vector<SourceFile> list_source(const std::string& source, Split split, Unreadable unreadable,
                                    Cache& cache, const DataObserver& observer) {
  if (source.empty()) throw InputError("the path of a data source is empty.");
  const fs::path path = expand_home(source);
  const bool folder = fs::is_directory(status_of(path));
  if (is_there(path) && !folder) return {named_file(path, observer.notify)};
  // A prefix wins over a folder of the same name, which is where Megatron keeps its own caches.
  if (auto pair = pair_with_prefix(path, /*needs_index=*/folder)) return {std::move(*pair)};
  SourceFileFinder finder(source, split, unreadable, observer);
  if (folder) {
    finder.add(path);
    std::vector<std::string> paths = finder.paths();
    keep_split(paths, path.native(), split, observer.notify);
    return found_files(paths, "", observer.notify);
  }
  if (is_hub_source(source)) return fetch_hub_dataset(source, split, observer);
  if (const auto copy = fetch_source(source, split, cache, observer))
    return {named_file(*copy, observer.notify)};
  if (has_wildcard(source)) finder.add_matches({}, path.begin(), path.end());
  const std::vector<std::string> paths = finder.paths();
  if (paths.empty()) refuse_missing(source, path);
  if (name_hint(paths.front()) == NameHint::Table) notify_mixed_splits(paths, source, observer.notify);
  return found_files(paths, source, observer.notify);
}

}  // namespace baton
