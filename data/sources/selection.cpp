#include "data/sources/selection.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/checksum.h"
#include "base/units.h"
#include "data/formats/file_name.h"
#include "data/io/meter.h"

namespace baton {
namespace {

namespace fs = std::filesystem;

const fs::path& contents_of(const SourceFile& file) { return file.bin.empty() ? file.input.path : file.bin; }

// A set of files, searched by content. Two files are read only if their sizes are equal, and are read whole
// only if they also begin alike.
class FileSet {
 public:
  explicit FileSet(const DataObserver& observer)
      : meter_(observer, "comparing data.train with data.validation", 0) {}

  void add(const StreamSources& stream) {
    for (const ListedSource& source : stream.sources) {
      for (const SourceFile& file : source.files) {
        const struct stat status = status_of(contents_of(file));
        if (status.st_size == 0) continue;
        inodes_.emplace(status.st_dev, status.st_ino);
        unread_[status.st_size].push_back(contents_of(file));
      }
    }
  }

  bool contains(const SourceFile& file) {
    if (inodes_.empty()) return false;
    const fs::path& path = contents_of(file);
    const struct stat status = status_of(path);
    if (inodes_.contains({status.st_dev, status.st_ino})) return true;
    const auto same_size = unread_.find(status.st_size);
    if (same_size == unread_.end()) return false;
    for (const fs::path& own : std::exchange(same_size->second, {}))
      by_first_block_.emplace(hash(own, 1), own);
    const auto [first, last] = by_first_block_.equal_range(hash(path, 1));
    return std::any_of(first, last, [&](const auto& own) { return hash(own.second) == hash(path); });
  }

 private:
  static struct stat status_of(const fs::path& path) {
    struct stat status{};
    if (stat(path.c_str(), &status) != 0) refuse_read(path);
    return status;
  }

  std::string hash(const fs::path& path, int64_t blocks = INT64_MAX) {
    FileStream stream(path, [&](int64_t bytes) { meter_.advance(bytes); });
    Checksum checksum;
    for (std::string_view block; blocks-- > 0 && !(block = stream.next()).empty();) checksum.add(block);
    return checksum.text128();
  }

  Meter meter_;
  std::set<std::pair<dev_t, ino_t>> inodes_;
  std::map<int64_t, std::vector<fs::path>> unread_;  // By size.
  std::multimap<std::string, fs::path> by_first_block_;
};

// Removes the files that are `unwanted`, and the sources that have no others. Returns their paths.
std::vector<fs::path> remove_files(StreamSources& stream,
                                   const std::function<bool(const SourceFile&)>& unwanted) {
  std::vector<fs::path> removed;
  std::vector<ListedSource> kept;
  for (ListedSource& source : stream.sources) {
    const size_t lost = std::erase_if(source.files, [&](const SourceFile& file) {
      if (!unwanted(file)) return false;
      removed.push_back(contents_of(file));
      return true;
    });
    if (lost == 0 || !source.files.empty()) kept.push_back(std::move(source));
  }
  stream.sources = std::move(kept);
  return removed;
}

void report(const std::vector<fs::path>& files, Split left, const Notify& notify) {
  if (files.empty()) return;
  const int64_t more = std::ssize(files) - 1;
  notify(
      fmt::format("{} in {}, and so left out of {}.",
                  files.front().string() + (more > 0 ? " and " + plural(more, "more file") + " are" : " is"),
                  config_key(left == Split::Train ? Split::Validation : Split::Train), config_key(left)));
}

bool is_among(const ListedSource& source, const std::vector<StreamSources>& streams) {
  const auto is_same_file = [](const SourceFile& a, const SourceFile& b) {
    std::error_code ignored;
    return a.input.discovered == b.input.discovered && fs::equivalent(a.input.path, b.input.path, ignored);
  };
  return std::ranges::any_of(streams, [&](const StreamSources& stream) {
    return std::ranges::any_of(stream.sources, [&](const ListedSource& other) {
      return std::ranges::equal(source.files, other.files, is_same_file);
    });
  });
}

// Takes a training stream out of the validation folders that enclose it.
void give_up(const StreamSources& train, std::vector<StreamSources>& validation,
             const DataObserver& observer) {
  FileSet trained_on(observer);
  trained_on.add(train);
  for (StreamSources& stream : validation) {
    bool is_named = false;
    const std::vector<fs::path> removed = remove_files(stream, [&](const SourceFile& file) {
      if (!trained_on.contains(file)) return false;
      is_named = is_named || !file.input.discovered;
      return true;
    });
    if (is_named || stream.sources.empty()) {
      throw InputError(
          "all of {} in data.train is also in data.validation, which leaves nothing to train on. Give "
          "data.validation other files, or replace it with data.validation_fraction.",
          stream_label(train.sources));
    }
    report(removed, Split::Validation, observer.notify);
  }
}

}  // namespace

std::string stream_label(std::span<const ListedSource> sources) {
  const std::string first = source_label(sources.front().path);
  return sources.size() == 1 ? first : fmt::format("{} and {} more", first, sources.size() - 1);
}

std::vector<StreamSources> list_streams(const std::vector<DataSource>& sources, Split split,
                                        Unreadable unreadable, Cache& cache, const DataObserver& observer) {
  const bool is_blend =
      std::ranges::any_of(sources, [](const DataSource& source) { return source.weight > 0; });
  std::vector<StreamSources> streams;
  for (const DataSource& source : sources) {
    if (is_blend || streams.empty()) streams.push_back({.weight = is_blend ? source.weight : 1});
    ListedSource listed{source.path};
    const DataObserver noting{[&](const std::string& line) { listed.notices.push_back(line); },
                              observer.progress};
    if (source.path != kSynthetic) listed.files = list_source(source.path, split, unreadable, cache, noting);
    streams.back().sources.push_back(std::move(listed));
  }
  return streams;
}

bool separate(std::vector<StreamSources>& train, std::vector<StreamSources>& validation,
              const DataObserver& observer) {
  FileSet held_out(observer);
  for (const StreamSources& stream : validation) held_out.add(stream);
  std::vector<fs::path> left_out;
  for (StreamSources& stream : train) {
    StreamSources rest = stream;
    const auto removed = remove_files(rest, [&](const SourceFile& file) { return held_out.contains(file); });
    const auto is_also_validation = [&](const ListedSource& source) { return is_among(source, validation); };
    if (!rest.sources.empty()) {
      stream = std::move(rest);
      left_out.insert(left_out.end(), removed.begin(), removed.end());
    } else if (std::ranges::all_of(stream.sources, is_also_validation)) {
      observer.notify(
          fmt::format("data.train and data.validation both name {}, so validation scores the same tokens "
                      "that are trained on.",
                      stream_label(stream.sources)));
    } else {
      give_up(stream, validation, observer);
    }
  }
  report(left_out, Split::Train, observer.notify);
  return !left_out.empty();
}

void notify_if_tables_were_text(const std::vector<StreamSources>& train, const Notify& notify) {
  for (const StreamSources& stream : train) {
    for (const ListedSource& source : stream.sources) {
      for (const SourceFile& file : source.files) {
        if (name_hint(file.input.path.native()) != NameHint::Csv) continue;
        return notify(fmt::format(
            "{} is read as a table. If this run has trained on it as plain text, as an earlier Baton did, "
            "give it a name that ends in .txt, and the run goes on with the same tokens.",
            file.input.path.string()));
      }
    }
  }
}

}  // namespace baton
